#include "jit_cache/build_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/base/error.h"

namespace ingot::jit_cache {
namespace {

// A holder removes the file as it leaves, and a lock on a removed file excludes nobody.
bool still_named(const File& file, const fs::path& path) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(file.descriptor(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

}  // namespace

struct BuildLock::Held {
  Held(fs::path of_path, File of_file) : path(std::move(of_path)), file(std::move(of_file)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  // Removing the file also frees the waiters if a forked child has inherited the descriptor.
  ~Held() { ::unlink(path.c_str()); }

  // Null if another has it. Throws Error(io_failed) if it cannot be had at all.
  static std::shared_ptr<Held> take(const fs::path& lock) {
    File opened(lock, O_RDWR | O_CREAT | O_NOFOLLOW | O_EXCL);
    if (opened.is_open()) {
      share_file(opened, lock);
    } else if (errno == EEXIST) {
      opened = File(lock, O_RDWR | O_NOFOLLOW);
      if (!opened.is_open() && errno == ENOENT) return nullptr;
    }
    if (!opened.is_open()) fail_io("lock", lock);
    if (::flock(opened.descriptor(), LOCK_EX | LOCK_NB) == 0) {
      return still_named(opened, lock) ? std::make_shared<Held>(lock, std::move(opened)) : nullptr;
    }
    if (errno == EWOULDBLOCK || errno == EINTR) return nullptr;
    ::unlink(lock.c_str());
    fail_io("lock", lock);
  }

  fs::path path;
  File file;
};

BuildLock::BuildLock(Watchdog& watchdog, fs::path place, const std::function<fs::path()>& entry, Wait wait)
    : watchdog_(&watchdog), place_(std::move(place)) {
  const auto attempt = [&] {
    held_ = watchdog.run(place_, [entry] { return Held::take(entry().concat(kLockSuffix)); });
    return held();
  };
  try {
    timed_out_ = !(wait == Wait::yes ? watchdog.retry(attempt) : attempt());
  } catch (const Error&) {
    // Where it matters, publishing fails likewise and says why.
  }
}

BuildLock::~BuildLock() {
  if (held()) watchdog_->release(place_, [last = std::move(held_)]() mutable { last.reset(); });
}

}  // namespace ingot::jit_cache
