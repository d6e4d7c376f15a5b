// The search for dead rules and gaps. Its worst case is exponential, so a runtime starts without it.
#pragma once

#include "runtime/engine/registry.h"

namespace ingot {

struct TableCheck {
  explicit TableCheck(const Registry& registry);

  std::vector<Problem> errors;
  std::vector<Problem> warnings;  // where a search gave up, which shows no fault

 private:
  void find_dead_rules_by_table(const Rules& rules, const Manifest& manifest);
};

}  // namespace ingot
