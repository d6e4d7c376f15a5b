// Finding a call that a table's rules let through. Conditions cut each feature into finitely many classes of
// values that they cannot tell apart, so trying one value of each class settles it. The combinations can be
// exponentially many, so every step is paid for from an Effort.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/route/region.h"
#include "runtime/route/router.h"

namespace ingot {

// One way for a rule to win: its own conditions and one of its programs' limits.
struct Clause {
  const Rule* rule;
  const Program* program;
  std::size_t later_in_rule;  // how many of the following clauses are the same rule's
};

// In the order in which route() tries them.
std::vector<Clause> clauses_of(std::span<const Rule> rules, const Environment& environment, Effort& effort);

// A call in the region that none of the clauses takes. Of those, the one with the lowest values.
std::optional<FeatureValues> lowest_escaping_call(const Region& region, std::span<const Clause> clauses,
                                                  Effort& effort);

// Any such call, which is much quicker to find in most tables.
std::optional<FeatureValues> escaping_call(const Region& region, std::span<const Clause> clauses,
                                           Effort& effort);

}  // namespace ingot
