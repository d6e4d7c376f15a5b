// The counts of bad data that one device's kernels have met.
#pragma once

#include <atomic>
#include <vector>

#include "kernels/common/launch_state.h"
#include "runtime/driver/driver.h"
#include "runtime/engine/registry.h"

namespace ingot {

// They lie in pinned host memory, so reading them waits for nothing. Made and destroyed with the device's
// context current.
class InvalidDataCounts {
 public:
  InvalidDataCounts(const Driver& driver, const Registry& registry);

  // For LaunchState::invalid.
  [[nodiscard]] kernels::u64* of(const Operator& op) const { return counts_.get() + op.index * kCauses; }
  [[nodiscard]] std::uint64_t total() const;
  // Describes what has been counted since it was last called.
  Strings take_news();

 private:
  static constexpr auto kCauses = static_cast<std::size_t>(kernels::Cause::kCount);

  [[nodiscard]] std::uint64_t count(std::size_t index) const;

  const Registry& registry_;
  std::vector<std::atomic<std::uint64_t>> reported_;
  std::unique_ptr<kernels::u64, decltype(Driver::cuMemFreeHost)> counts_;
};

}  // namespace ingot
