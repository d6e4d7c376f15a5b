#include "runtime/comm/lease.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <thread>

#include "runtime/base/stopwatch.h"

namespace ingot::comm {

Lease::Lease(const LeaseName& name) : file_(name.data(), O_RDONLY | O_NOFOLLOW) {
  if (!file_.is_open() || ::flock(file_.descriptor(), LOCK_SH | LOCK_NB) != 0) fail_io("lock", name.data());
}

// Closing is not enough if the process has forked.
Lease::~Lease() { ::flock(file_.descriptor(), LOCK_UN); }

Lessor::Lessor(std::uint64_t id) {
  fmt::format("/dev/shm/ingot-{:016x}", id).copy(name_.data(), name_.size() - 1);
  file_ = File(name_.data(), O_RDONLY | O_CREAT | O_EXCL);
}

void Lessor::stop_leasing() const {
  if (file_.is_open()) ::unlink(name_.data());
}

bool Lessor::reclaim(double seconds) const {
  const Stopwatch waited;
  while (file_.is_open() && ::flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (waited.seconds() >= seconds) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace ingot::comm
