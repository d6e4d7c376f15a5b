// Checks each job's arguments, and turns them into its kernel's. All throw Error(invalid_argument).
#pragma once

#include "ingot/fp4_quantize.h"
#include "kernels/fp4_quantize/params.h"
#include "runtime/engine/argument_checks.h"

namespace ingot::ops::fp4_quantize {

using kernels::fp4_quantize::ConvertParams;
using kernels::fp4_quantize::RowParams;

enum class Direction { quantize, dequantize };

// Of all groups together.
std::int64_t checked_rows(const ConvertFp4ScalesArgs& args);

// For a call with sound sizes.
RowParams checked_params(const QuantizeFp4Args& args, Nulls nulls);
RowParams checked_params(const DequantizeFp4Args& args);
ConvertParams checked_params(const ConvertFp4ScalesArgs& args);

// Replaces those that are not null, and checks the result.
void bind_pointers(const QuantizeFp4Pointers& pointers, RowParams& params, Direction direction, Nulls nulls);

}  // namespace ingot::ops::fp4_quantize
