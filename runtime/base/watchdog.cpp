#include "runtime/base/watchdog.h"

#include <thread>

#include "runtime/base/error.h"

namespace ingot {
namespace {

using WaitClock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval{5};
constexpr int kShareOnceSpent = 20;

}  // namespace

bool Watchdog::is_stuck(const fs::path& place) {
  const std::lock_guard lock(mutex_);
  const auto earlier = left_behind_.find(place);
  return earlier != left_behind_.end() &&
         earlier->second.wait_for(WaitClock::duration{}) != std::future_status::ready;
}

bool Watchdog::finishes(const fs::path& place, std::function<void()> work) {
  const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
  std::future<void> done = task->get_future();
  std::thread worker;
  try {
    worker = std::thread([task] { (*task)(); });
  } catch (const std::system_error&) {
    (*task)();  // a host that is out of threads still has its files
    return true;
  }
  const auto deadline = WaitClock::now() + (spent_ ? patience_ / kShareOnceSpent : patience_);
  while (done.wait_for(kPollInterval) != std::future_status::ready) {
    const bool late = WaitClock::now() >= deadline || is_stuck(place);
    if (!late && !InterruptionScope::token().stop_requested()) continue;
    worker.detach();
    if (late) spent_ = true;
    const std::lock_guard lock(mutex_);
    left_behind_[place] = std::move(done);
    return false;
  }
  worker.join();  // so that the host can fork
  return true;
}

void Watchdog::release(const fs::path& place, std::function<void()> work) noexcept {
  try {
    finishes(place, std::move(work));
  } catch (const std::bad_alloc&) {
    // The work is destroyed, which closes what it holds.
  }
}

bool Watchdog::retry(const std::function<bool()>& attempt) {
  const auto deadline = WaitClock::now() + patience_;
  while (!attempt()) {
    if (WaitClock::now() >= deadline) spent_ = true;
    if (spent_) return false;
    throw_if_interrupted();
    std::this_thread::sleep_for(kPollInterval);
  }
  return true;
}

void Watchdog::fail_stuck(const fs::path& place) {
  throw_if_interrupted();
  fail(ErrorCode::io_failed, "the file system of {} does not answer", place.string());
}

}  // namespace ingot
