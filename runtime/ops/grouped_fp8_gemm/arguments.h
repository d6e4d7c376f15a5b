#pragma once

#include "ingot/grouped_fp8_gemm.h"
#include "runtime/engine/call_plan.h"

namespace ingot::ops::grouped_fp8_gemm {

inline GroupedFp8GemmPointers pointers_of(const GroupedFp8GemmArgs& args) {
  return {args.a, args.a_scales, args.b, args.b_scales, args.m_indices, args.d, args.status};
}

// Both are for a call with rows and with sound sizes, and throw Error(invalid_argument).
void check_pointers(const GroupedFp8GemmPointers& pointers, Nulls nulls);
// Checks layouts and strides, and replaces each stride of 0 by the dense one.
GroupedFp8GemmArgs checked_layout(GroupedFp8GemmArgs args);

}  // namespace ingot::ops::grouped_fp8_gemm
