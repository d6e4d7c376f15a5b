// The numbers by which an operator plans a program's launch, which a table's "cost_rules" give.
#pragma once

#include <array>

#include "runtime/route/router.h"

namespace ingot {

inline constexpr std::size_t kMostCosts = 8;

// In the order of the operator's Cost list.
struct Costs {
  std::array<int, kMostCosts> values{};
  std::array<const Rule*, kMostCosts> rules{};  // null if none gives it, and the value is then 0
};

// Each from the first rule that holds and gives it. `values` must describe the environment too.
inline Costs route_costs(const Rules& rules, const Environment& environment, const FeatureValues& values) {
  Costs costs;
  for (const Rule& rule : rules) {
    if (environment.first_unmet(rule.conditions, values) != nullptr) continue;
    for (const GivenCost& given : rule.costs) {
      if (costs.rules[given.index] != nullptr) continue;
      costs.rules[given.index] = &rule;
      costs.values[given.index] = given.value;
    }
  }
  return costs;
}

}  // namespace ingot
