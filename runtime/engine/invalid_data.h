// The counts of bad data that one device's kernels have met.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "kernels/common/launch_state.h"
#include "runtime/driver/driver.h"
#include "runtime/engine/registry.h"

namespace ingot {

// They lie in pinned host memory, so reading them waits for no kernel.
class InvalidDataCounts {
 public:
  explicit InvalidDataCounts(const Driver& driver) : driver_(driver) {}

  // These two need the device's context to be current. Operators of one name share their counts.
  void add(const Registry& registry);
  void clear();

  // For LaunchState::invalid.
  [[nodiscard]] kernels::u64* of(const Operator& op) const;
  // Since the last restart().
  [[nodiscard]] std::uint64_t total() const;
  // Describes what has been counted since it was last called.
  Strings take_news();
  // Forgets what has been counted.
  void restart();

 private:
  static constexpr auto kCauses = static_cast<std::size_t>(kernels::Cause::kCount);

  struct Counts {
    kernels::u64* now;
    std::array<std::uint64_t, kCauses> reported{};

    [[nodiscard]] std::uint64_t read(std::size_t cause) const;
  };

  const Driver& driver_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<void, decltype(Driver::cuMemFreeHost)>> memory_;
  std::map<std::string, Counts> by_operator_;
  std::uint64_t forgotten_ = 0;
};

}  // namespace ingot
