// Checks each job's arguments, and turns them into its kernel's. All throw Error(invalid_argument).
#pragma once

#include "ingot/fp8_quantize.h"
#include "kernels/fp8_quantize/params.h"
#include "runtime/engine/call_plan.h"

namespace ingot::ops::fp8_quantize {

using kernels::fp8_quantize::BlockParams;
using kernels::fp8_quantize::PackParams;
using kernels::fp8_quantize::TokenParams;

// Words of scales for a row of that many columns.
std::int64_t words_for(std::int64_t columns, ScaleFormat format);

// What holds even for a call with no rows, apart from the features' own domains.
void check_options(const QuantizeFp8Args& args);
void check_options(const QuantizeFp8BlocksArgs& args);
void check_options(const PackUe8m0Args& args);

// For a call with rows and with sound sizes. Sets `x`, which the kernel's argument cannot tell.
TokenParams checked_params(const QuantizeFp8Args& args, Footprint& x, Nulls nulls);
BlockParams checked_params(const QuantizeFp8BlocksArgs& args);
PackParams checked_params(const PackUe8m0Args& args);

// Replaces those that are not null, and checks the result.
void bind_pointers(const QuantizeFp8Pointers& pointers, Footprint x, TokenParams& params, Nulls nulls);

}  // namespace ingot::ops::fp8_quantize
