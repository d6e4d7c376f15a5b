#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/base/files.h"
#include "runtime/base/interruption.h"

namespace ingot {

// Bounds the waits for files that a server can do without. No call on a hung mount can be cancelled, so each
// runs on a thread that can be left behind. The full patience is spent once: after that, file access gets a
// twentieth of it, and locks get none.
class Watchdog {
 public:
  static constexpr std::chrono::milliseconds kPatience{20'000};

  explicit Watchdog(std::chrono::milliseconds patience = kPatience) : patience_(patience) {}

  // `work` may outlive the call, so it must own what it uses. Throws Error(io_failed) if it takes too long,
  // and at once while earlier work on `place` is still stuck.
  template <class Work>
  auto run(const fs::path& place, Work work) {
    const auto task = std::make_shared<std::packaged_task<decltype(work())()>>(std::move(work));
    auto result = task->get_future();
    throw_if_interrupted();
    if (is_stuck(place) || !finishes(place, [task] { (*task)(); })) fail_stuck(place);
    return result.get();
  }

  // For cleaning up: the work starts even if `place` is stuck.
  void release(const fs::path& place, std::function<void()> work) noexcept;

  // Tries until the attempt succeeds, and returns whether it did.
  bool retry(const std::function<bool()>& attempt);

 private:
  bool is_stuck(const fs::path& place);
  bool finishes(const fs::path& place, std::function<void()> work);
  [[noreturn]] static void fail_stuck(const fs::path& place);

  std::chrono::milliseconds patience_;
  std::atomic<bool> spent_ = false;
  std::mutex mutex_;
  std::map<fs::path, std::future<void>> left_behind_;
};

}  // namespace ingot
