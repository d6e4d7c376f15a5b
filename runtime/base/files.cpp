#include "runtime/base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <random>

#include "runtime/base/error.h"

namespace ingot {

File::File(const fs::path& path, int flags) : descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0644)) {}

bool File::close() { return !is_open() || ::close(std::exchange(descriptor_, -1)) == 0; }

void fail_io(std::string_view action, const fs::path& path) {
  const int reason = errno;
  fail(ErrorCode::io_failed, "cannot {} {}: {}", action, path.string(),
       std::generic_category().message(reason));
}

std::string read_file(const fs::path& path) {
  const File file(path, O_RDONLY);
  if (!file.is_open()) fail_io("read", path);
  std::string bytes;
  std::array<char, 16384> buffer{};
  while (true) {
    const ssize_t count = ::read(file.descriptor(), buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_io("read", path);
    bytes.append(buffer.data(), static_cast<std::size_t>(count));
    if (bytes.size() > kMaxFileBytes) {
      fail(ErrorCode::io_failed, "cannot read {}: it is larger than {} MiB", path.string(),
           kMaxFileBytes >> 20);
    }
  }
}

void write_file_atomically(const fs::path& path, std::string_view bytes) {
  std::error_code error;
  if (path.has_parent_path()) fs::create_directories(path.parent_path(), error);
  if (error) fail(ErrorCode::io_failed, "cannot create {}: {}", path.parent_path().string(), error.message());

  // Process IDs repeat across containers that share a volume, so the name is random.
  std::random_device random;
  const fs::path temporary =
      fmt::format("{}.{:08x}{:08x}{}", path.string(), random(), random(), kTemporarySuffix);
  File file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) fail_io("write", path);
  try {
    while (!bytes.empty()) {
      const ssize_t count = ::write(file.descriptor(), bytes.data(), bytes.size());
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail_io("write", path);
      bytes.remove_prefix(static_cast<std::size_t>(count));
    }
    if (!file.close() || ::rename(temporary.c_str(), path.c_str()) != 0) fail_io("write", path);
  } catch (const Error&) {
    ::unlink(temporary.c_str());
    throw;
  }
}

Strings list_folder(const fs::path& folder) {
  Strings names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace ingot
