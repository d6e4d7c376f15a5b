#include "jit_cache/build_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "runtime/base/error.h"

namespace ingot::jit_cache {
namespace {

constexpr std::chrono::milliseconds kPollInterval{5};

// A holder removes the file as it leaves, and a lock on a removed file excludes nobody.
bool still_named(const File& file, const fs::path& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(file.descriptor(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

BuildLock::BuildLock(fs::path path, std::chrono::milliseconds patience) : path_(std::move(path)) {
  try {
    create_folders(path_.parent_path(), Readers::everyone);
  } catch (const Error&) {
    return;  // publishing fails likewise, and says why
  }
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (true) {
    File file(path_, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (!file.is_open()) return;
    if (::flock(file.descriptor(), LOCK_EX | LOCK_NB) == 0) {
      if (still_named(file, path_)) {
        file_ = std::move(file);
        return;
      }
    } else if (errno != EWOULDBLOCK && errno != EINTR) {
      ::unlink(path_.c_str());
      return;
    }
    timed_out_ = std::chrono::steady_clock::now() >= deadline;
    if (timed_out_) return;
    std::this_thread::sleep_for(kPollInterval);
  }
}

BuildLock::~BuildLock() {
  // Removing the file also frees the waiters if a forked child has inherited the descriptor.
  if (held()) ::unlink(path_.c_str());
}

}  // namespace ingot::jit_cache
