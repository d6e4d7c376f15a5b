#pragma once

#include <functional>

#include "runtime/base/watchdog.h"

namespace ingot::jit_cache {

inline constexpr std::string_view kLockSuffix = ".lock";

// Lets one of several processes build an entry while the others wait. It only saves work: publishing
// is safe without it, so where locking fails or the holder stalls, the caller goes on unlocked.
class BuildLock {
 public:
  enum class Wait : bool { no, yes };

  BuildLock() = default;
  // The watchdog runs `entry` for each try, as work on `place`.
  BuildLock(Watchdog& watchdog, fs::path place, const std::function<fs::path()>& entry, Wait wait);
  BuildLock(const BuildLock&) = delete;
  BuildLock& operator=(const BuildLock&) = delete;
  ~BuildLock();

  [[nodiscard]] bool held() const { return held_ != nullptr; }
  [[nodiscard]] bool timed_out() const { return timed_out_; }

 private:
  struct Held;

  Watchdog* watchdog_ = nullptr;
  fs::path place_;
  std::shared_ptr<Held> held_;
  bool timed_out_ = false;
};

}  // namespace ingot::jit_cache
