// Checks, then times, every candidate for a shape on the GPU.
#pragma once

#include "tools/bench/benchmark.h"
#include "tools/tune/timings.h"

namespace ingot::tune {

class Contest {
 public:
  Contest(Runtime& runtime, int device, int seeds, int repeats);

  [[nodiscard]] const Environment& environment() const { return environment_; }
  [[nodiscard]] const bench::ColdTimer& timer() const { return timer_; }
  [[nodiscard]] Setting setting_for(const Operator& op) const;

  // The operator must have a benchmark.
  Timings run(const Shape& shape);

 private:
  [[nodiscard]] Strings entrants(const Shape& shape) const;
  // Removes those that are wrong or decline, and after the first heat those that are far behind.
  void run_heat(bench::Benchmark& benchmark, std::size_t load, Strings& entrants, Timings& timings);

  Runtime& runtime_;
  bench::Gpu gpu_;
  Environment environment_;
  bench::ColdTimer timer_;
  int repeats_;
  std::array<std::vector<bench::Benchmarks>, 2> benchmarks_;  // by load, then seed
};

}  // namespace ingot::tune
