// Makes the output from a library's FP32 sums, where the library cannot write its type or its stride.
// With no rows, it only keeps the next kernel from starting before the library's has ended.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/gemm/epilogues/alpha.cuh"
#include "kernels/mm_fp4/library_params.h"

namespace ingot::kernels::mm_fp4 {

INGOT_KERNEL(const __grid_constant__ NarrowParams p, const LaunchState launch) {
  join_stream_order(launch);
  const gemm::AlphaEpilogue finish(p.d, 1);
  const u32 pairs = ceil_div(p.n, 2U);
  const u64 threads = u64{gridDim.x} * INGOT_THREADS;
#pragma unroll 1
  for (u64 i = blockIdx.x * INGOT_THREADS + threadIdx.x; i < u64{p.m} * pairs; i += threads) {
    const auto row = static_cast<u32>(i / pairs);
    const auto column = static_cast<u32>(i % pairs) * 2;
    const float* sums = p.sums + u64{row} * p.sums_stride + column;
    const bool both = column + 1 < p.n;
    const u32 packed = finish.pair(sums[0], both ? sums[1] : 0);
    // Rows of odd length start on 2 bytes only.
    u16* const to = gemm::element_at(p.d, row, column);
    to[0] = static_cast<u16>(packed);
    if (both) to[1] = static_cast<u16>(packed >> 16);
  }
}

}  // namespace ingot::kernels::mm_fp4
