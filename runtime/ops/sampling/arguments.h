// From the public arguments to the kernel's. These throw Error(invalid_argument), naming the argument.
#pragma once

#include "ingot/sampling.h"
#include "kernels/sampling/params.h"

namespace ingot::ops::sampling {

using kernels::sampling::Params;

Params checked_params(const SampleArgs& args);
Params checked_params(const FilterArgs& args);

}  // namespace ingot::ops::sampling
