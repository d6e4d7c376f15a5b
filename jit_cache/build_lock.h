#pragma once

#include <chrono>

#include "runtime/base/files.h"

namespace ingot::jit_cache {

inline constexpr std::string_view kLockSuffix = ".lock";

// Lets one of several processes build an entry while the others wait. It only saves work: publishing
// is safe without it, so where locking fails or the holder stalls, the caller goes on unlocked.
class BuildLock {
 public:
  BuildLock() = default;
  BuildLock(fs::path path, std::chrono::milliseconds patience);
  BuildLock(const BuildLock&) = delete;
  BuildLock& operator=(const BuildLock&) = delete;
  ~BuildLock();

  [[nodiscard]] bool held() const { return file_.is_open(); }
  [[nodiscard]] bool timed_out() const { return timed_out_; }

 private:
  fs::path path_;
  File file_;
  bool timed_out_ = false;
};

}  // namespace ingot::jit_cache
