#pragma once

#include <cstddef>

#include "runtime/catalog/feature.h"

namespace ingot {

// The work that an analysis of a table may do. It is counted, not timed, so every host gives one answer.
class Effort {
 public:
  struct Exhausted {};

  explicit Effort(std::size_t rules) : left_(kBaseSteps + kStepsPerRule * rules) {}

  // A step is about one comparison. Throws Exhausted.
  void spend(std::size_t steps) {
    if (steps > left_) {
      left_ = 0;
      throw Exhausted{};
    }
    left_ -= steps;
  }

  bool holds(const Condition& condition, double value) {
    spend(1 + condition.in.size());
    return condition.holds(value);
  }

 private:
  static constexpr std::size_t kBaseSteps = 20'000'000;
  static constexpr std::size_t kStepsPerRule = 100'000;

  std::size_t left_;
};

}  // namespace ingot
