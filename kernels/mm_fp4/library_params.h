// The arguments of the helpers that follow a library. Host and device both compile this file.
#pragma once

#include "kernels/mm_fp4/params.h"

namespace ingot::kernels::mm_fp4 {

struct NarrowParams {
  const float* sums;
  u32 sums_stride;
  u32 m;
  u32 n;
  Output d;
};

// A warp takes 8 columns of this many tokens at a time.
constexpr u32 kMendedTokens = 256;
using MendParams = FewRowsParams;

}  // namespace ingot::kernels::mm_fp4
