// Candidates that a table chooses together, so that what was timed for one type or size serves the others.
#pragma once

#include "runtime/engine/registry.h"

namespace ingot::tune {

// A call takes the first that can run it.
using Design = std::vector<const Program*>;

// Programs are of one design if their IDs differ only in words that are values of features, such as "bf16".
// Launch shapes are if their clusters have as many blocks.
std::vector<Design> designs_of(const Operator& op);

// Null if none can.
const Program* member_for(const Design& design, const Environment& environment, const FeatureValues& values);

}  // namespace ingot::tune
