// Questions about all calls at once. Features are taken to be independent of one another. The work on
// each is bounded in proportion to the number of rules; past that, the first three throw FileError,
// whose last problem says where they gave up.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "runtime/route/router.h"

namespace ingot {

// The rules that no call can reach: shadowed by earlier ones, or matching nothing that they can run.
std::vector<Problem> find_dead_rules(const Rules& rules, const Manifest& manifest);

// A legal call with no route, on an architecture for which the operator has programs.
std::optional<FeatureValues> find_gap(const Rules& rules, const Manifest& manifest);

// A call with no route that some program could run. A library's program counts only for calls that name
// its back end, since no table has to choose a library unasked.
std::optional<FeatureValues> find_unrouted(const Rules& rules, const Manifest& manifest);

// The programs that route() picks for calls whose features lie between `low` and `high`. A feature
// that is unknown in `low` takes every value. Where that is too much work to tell, all that the rules name.
std::set<const Program*> programs_between(const Rules& rules, const Manifest& manifest,
                                          const Environment& environment, const FeatureValues& low,
                                          const FeatureValues& high);

}  // namespace ingot
