#include "runtime/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <random>

#include "runtime/base/error.h"

namespace ingot {
namespace {

constexpr mode_t kFileMode = 0644;
constexpr mode_t kFolderMode = 0755;

// Gives back what the umask took, which no thread can change safely. A file system with no permissions
// refuses, and nothing is lost.
void grant(const fs::path& path, mode_t mode) {
  std::error_code ignored;
  fs::permissions(path, static_cast<fs::perms>(mode), fs::perm_options::add, ignored);
}

}  // namespace

File::File(const fs::path& path, int flags)
    : descriptor_(::open(path.c_str(), flags | O_CLOEXEC, kFileMode)) {}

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

void create_folders(const fs::path& folder, Readers readers) {
  std::error_code error;
  if (!folder.has_relative_path() || fs::exists(folder, error)) return;
  create_folders(folder.parent_path(), readers);
  if (::mkdir(folder.c_str(), kFolderMode) != 0) {
    if (errno != EEXIST) fail_io("create", folder);
  } else if (readers == Readers::everyone) {
    grant(folder, kFolderMode);
  }
}

void write_file_atomically(const fs::path& path, std::string_view bytes, Readers readers) {
  create_folders(path.parent_path(), readers);

  // Process IDs repeat across containers that share a volume, so the name is random.
  std::random_device random;
  const fs::path temporary =
      fmt::format("{}.{:08x}{:08x}{}", path.string(), random(), random(), kTemporarySuffix);
  File file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) fail_io("write", path);
  try {
    if (readers == Readers::everyone) grant(temporary, kFileMode);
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
