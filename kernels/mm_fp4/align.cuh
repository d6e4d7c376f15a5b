// Copies an FP4 operand that a program cannot read where it lies.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/mm_fp4/params.h"

namespace ingot::kernels::mm_fp4 {

// The word at `index` of a 128x4 array.
__forceinline__ u32 run_of_scales(const AlignParams& p, u32 index) {
  const u32 runs = ceil_div(p.from.map.columns, 4U);
  const u32 row = index / 128 / runs * 128 + index % 4 * 32 + index % 128 / 4;
  const u32 first = index / 128 % runs * 4;
  u32 run = 0;
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    if (row < p.rows && first + i < p.from.map.columns)
      run |= u32{p.from.scales[p.from.map.offset(row, first + i)]} << i * 8;
  }
  return run;
}

INGOT_KERNEL(const __grid_constant__ AlignParams p, const LaunchState launch) {
  join_stream_order(launch);
  const u32 thread = blockIdx.x * INGOT_THREADS + threadIdx.x;
  const u32 threads = gridDim.x * INGOT_THREADS;
  if (p.scales != nullptr) {
    const auto words = static_cast<u32>(Fp4ScaleMap{Fp4Layout::k128x4, p.from.map.columns}.bytes(p.rows) / 4);
    for (u32 i = thread; i < words; i += threads) reinterpret_cast<u32*>(p.scales)[i] = run_of_scales(p, i);
  }
  if (p.data == nullptr) return;
  const u32 pieces = ceil_div(p.k, 32U);
#pragma unroll 2
  for (u32 i = thread; i < p.rows * pieces; i += threads) {
    const u32 row = i / pieces;
    const u32 piece = i % pieces;
    const uint2* from = reinterpret_cast<const uint2*>(p.from.data + row * p.from.row_bytes) + piece * 2;
    const uint2 second = piece * 32 + 16 < p.k ? from[1] : uint2{};
    reinterpret_cast<uint4*>(p.data + row * p.row_bytes)[piece] = {from[0].x, from[0].y, second.x, second.y};
  }
}

}  // namespace ingot::kernels::mm_fp4
