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

constexpr std::array kWriteSignals = {SIGXFSZ, SIGPIPE};

// What a new name in the folder takes over from it.
mode_t shared_bits(const fs::path& folder) {
  constexpr mode_t kShared = S_ISGID | S_IWGRP;
  struct stat status {};
  if (::stat(folder.c_str(), &status) != 0 || (status.st_mode & (kShared | S_IWOTH)) != kShared) return 0;
  return status.st_mode & (kShared | S_ISVTX);
}

void for_each_block(const File& file, const fs::path& path,
                    const std::function<void(std::string_view)>& visit) {
  std::array<char, 16384> buffer{};
  while (true) {
    const ssize_t count = ::read(file.descriptor(), buffer.data(), buffer.size());
    if (count == 0) return;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_io("read", path);
    visit({buffer.data(), static_cast<std::size_t>(count)});
  }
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

void append_within_limit(std::string& bytes, std::string_view more, const fs::path& path) {
  if (bytes.size() + more.size() > kMaxFileBytes) {
    fail(ErrorCode::io_failed, "cannot read {}: it is larger than {} MiB", path.string(),
         kMaxFileBytes >> 20);
  }
  bytes += more;
}

std::string read_file(const fs::path& path) {
  const File file(path, O_RDONLY);
  if (!file.is_open()) fail_io("read", path);
  return read_rest(file, path);
}

std::string read_rest(const File& file, const fs::path& path) {
  std::string bytes;
  for_each_block(file, path, [&](std::string_view block) { append_within_limit(bytes, block, path); });
  return bytes;
}

void for_each_line(const File& file, const fs::path& path,
                   const std::function<void(std::string_view)>& visit) {
  std::string line;
  for_each_block(file, path, [&](std::string_view block) {
    while (!block.empty()) {
      const std::size_t length = std::min(block.find('\n'), block.size() - 1) + 1;
      append_within_limit(line, block.substr(0, length), path);
      block.remove_prefix(length);
      if (line.back() != '\n') continue;
      visit(line);
      line.clear();
    }
  });
  if (!line.empty()) visit(line);
}

WriteSignalGuard::WriteSignalGuard() {
  sigset_t before{};
  ::sigemptyset(&blocked_);
  for (const int signal : kWriteSignals) ::sigaddset(&blocked_, signal);
  ::pthread_sigmask(SIG_BLOCK, &blocked_, &before);
  for (const int signal : kWriteSignals) {
    if (::sigismember(&before, signal) == 1) ::sigdelset(&blocked_, signal);
  }
}

WriteSignalGuard::~WriteSignalGuard() {
  const timespec at_once{};
  while (::sigtimedwait(&blocked_, nullptr, &at_once) > 0 || errno == EINTR) {
  }
  ::pthread_sigmask(SIG_UNBLOCK, &blocked_, nullptr);
}

void write_all(const File& file, const fs::path& path, std::string_view bytes) {
  const WriteSignalGuard guard;
  while (!bytes.empty()) {
    const ssize_t count = ::write(file.descriptor(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_io("write", path);
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

// This gives back what the umask took, which no thread can change safely. A file system with no permissions
// refuses, and nothing is lost.
void share_file(const File& file, const fs::path& path) {
  ::fchmod(file.descriptor(), kFileMode | (shared_bits(path.parent_path()) & S_IWGRP));
}

bool can_write(fs::path folder) {
  std::error_code error;
  while (!fs::exists(folder, error) && folder.has_relative_path()) folder = folder.parent_path();
  return fs::is_directory(folder, error) &&
         ::faccessat(AT_FDCWD, folder.c_str(), W_OK | X_OK, AT_EACCESS) == 0;
}

void create_folders(const fs::path& folder, Readers readers) {
  std::error_code error;
  if (!folder.has_relative_path() || fs::exists(folder, error)) return;
  create_folders(folder.parent_path(), readers);
  if (::mkdir(folder.c_str(), kFolderMode) != 0) {
    if (errno != EEXIST) fail_io("create", folder);
  } else if (readers == Readers::everyone) {
    // Through a descriptor, lest a link be put in its place.
    const File made(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (struct stat status{}; ::fstat(made.descriptor(), &status) == 0) {
      ::fchmod(made.descriptor(),
               (status.st_mode & ALLPERMS) | kFolderMode | shared_bits(folder.parent_path()));
    }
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
    if (readers == Readers::everyone) share_file(file, path);
    write_all(file, path, bytes);
    if (!file.close() || ::rename(temporary.c_str(), path.c_str()) != 0) fail_io("write", path);
  } catch (const Error&) {
    ::unlink(temporary.c_str());
    throw;
  }
}

Strings list_folder(const fs::path& folder, IfUnreadable if_unreadable) {
  Strings names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  const int reason = error.value();
  const bool shortage = reason == EMFILE || reason == ENFILE || reason == ENOMEM;
  if (shortage || (error && if_unreadable == IfUnreadable::fail && reason != ENOENT && reason != ENOTDIR)) {
    fail(ErrorCode::io_failed, "cannot read {}: {}", folder.string(), error.message());
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace ingot
