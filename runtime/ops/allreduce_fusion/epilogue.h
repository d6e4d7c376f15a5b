// What follows the sum: each pattern's quantiser, its scales, and the kernel's argument. These throw
// Error(invalid_argument), naming the argument.
#pragma once

#include "ingot/allreduce_fusion.h"
#include "kernels/allreduce_fusion/params.h"

namespace ingot::ops::allreduce_fusion {

using kernels::allreduce_fusion::Params;
using kernels::allreduce_fusion::Quantizer;

Quantizer quantizer_of(AllreducePattern pattern);

std::int64_t checked_scale_bytes(const AllreduceFusionArgs& args);

// All but the link and the pointers. The sizes must have been checked.
Params checked_params(const AllreduceFusionArgs& args);

}  // namespace ingot::ops::allreduce_fusion
