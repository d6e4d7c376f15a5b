// Follows a library's product of FP16 tokens and MXFP4 weights: see rescaled_product.cuh.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/mm_fp4/library_params.h"
#include "kernels/mm_fp4/rescaled_product.cuh"

namespace ingot::kernels::mm_fp4 {

INGOT_KERNEL(const __grid_constant__ MendParams p, const LaunchState launch) {
  constexpr u32 kWarps = INGOT_THREADS / 32;
  join_stream_order(launch);
  const u32 across = ceil_div(p.sizes.n, 8U);
#pragma unroll 1
  for (u32 i = blockIdx.x * kWarps + warp_index(); i < across * ceil_div(p.sizes.m, kMendedTokens);
       i += gridDim.x * kWarps)
    mend_columns(p.a, p.b, p.d, p.sizes, i % across * 8, i / across * kMendedTokens, kMendedTokens);
}

}  // namespace ingot::kernels::mm_fp4
