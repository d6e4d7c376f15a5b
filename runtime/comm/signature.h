// What all ranks' calls must have in common, as a notice carries it, and the words for an alarm.
#pragma once

#include <string>

#include "ingot/allreduce_fusion.h"

namespace ingot::comm {

// Never 0, for a checked call that has tokens.
std::uint64_t signature_of(const AllreduceFusionArgs& args, AllreduceAlgorithm routed);

std::string describe_alarm(std::uint64_t alarm, double timeout_seconds);

}  // namespace ingot::comm
