#pragma once

#include <atomic>
#include <cstdint>

namespace ingot {

// What Runtime::counters() reports, as it is being counted.
struct Tally {
  std::atomic<std::uint64_t> hits = 0;
  std::atomic<std::uint64_t> misses = 0;
  std::atomic<std::uint64_t> compiles = 0;
  std::atomic<std::uint64_t> compile_failures = 0;
  std::atomic<std::uint64_t> loads = 0;
  std::atomic<std::uint64_t> fallbacks = 0;
  std::atomic<double> compile_seconds = 0;
  std::atomic<double> load_seconds = 0;
};

}  // namespace ingot
