#pragma once

#include "ingot/grouped_fp8_gemm.h"

namespace ingot::ops::grouped_fp8_gemm {

// For a call with rows and with sound sizes: checks pointers, layouts and strides, and replaces each
// stride of 0 by the dense one. Throws Error(invalid_argument).
GroupedFp8GemmArgs checked_operands(GroupedFp8GemmArgs args);

}  // namespace ingot::ops::grouped_fp8_gemm
