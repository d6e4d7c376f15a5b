// Checking a call's pointers, layouts and strides. Each function throws Error(invalid_argument).
#pragma once

#include "ingot/grouped_fp8_gemm.h"
#include "kernels/grouped_fp8_gemm/params.h"
#include "runtime/engine/call_plan.h"

namespace ingot::ops::grouped_fp8_gemm {

inline GroupedFp8GemmPointers pointers_of(const GroupedFp8GemmArgs& args) {
  return {args.a, args.a_scales, args.b, args.b_scales, args.m_indices, args.d, args.status, args.d_scales};
}

void check_enumerations(const GroupedFp8GemmArgs& args);
void check_pointers(const GroupedFp8GemmPointers& pointers, Epilogue epilogue, Nulls nulls);

struct OperandLayout {
  // Strides, in elements.
  std::int64_t a_row = 0;
  std::int64_t b_row = 0;
  std::int64_t b_group = 0;

  Footprint a;
  Footprint a_scales;
  Footprint b;
  Footprint b_scales;
  Footprint m_indices;
  Footprint d;
  Footprint d_scales;
};

// For a call with rows and with sound sizes: fills in all of `p` but its pointers and tensor maps.
OperandLayout lay_out(const GroupedFp8GemmArgs& args, kernels::grouped_fp8_gemm::Params& p);
void check_overlaps(const GroupedFp8GemmPointers& pointers, const OperandLayout& layout);

}  // namespace ingot::ops::grouped_fp8_gemm
