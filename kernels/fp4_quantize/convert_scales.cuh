// Copies scales to another layout. The source's padding is not read, and the copy's is zeros.
//
// A thread takes one run from each of four rows that are 32 apart, which are 16 bytes together in the 128x4
// layout. A warp's lanes are 8 runs wide and 4 rows high, so it fills whole sectors there and in the linear
// one.
#include "kernels/fp4_quantize/params.h"
#include "kernels/fp8_quantize/walk.cuh"

namespace ingot::kernels::fp4_quantize {

constexpr u32 kRunsAcross = kPatchColumns / kScalesPerRun;
static_assert(kRunsAcross * kRowsApart == INGOT_THREADS);

// Only linear scales can be out of line, or end within a run.
__forceinline__ void store_run(u8* to, u32 count, u32 run) {
  if (count == kScalesPerRun && reinterpret_cast<u64>(to) % 4 == 0) {
    *reinterpret_cast<u32*>(to) = run;
    return;
  }
#pragma unroll
  for (u32 i = 0; i < kScalesPerRun; ++i) {
    if (i < count) to[i] = run >> 8 * i;
  }
}

INGOT_KERNEL(const __grid_constant__ ConvertParams p, const LaunchState launch) {
  const u32 columns = p.to_map.columns;
  fp8_quantize::Walk<2> walk({ceil_div(columns, kPatchColumns), ceil_div(p.rows, kPatchRows)}, blockIdx.x,
                             gridDim.x);
  join_stream_order(launch);
#pragma unroll 1
  for (; walk.at[2] < p.groups; walk.advance()) {
    const u32 column = walk.at[0] * kPatchColumns + threadIdx.x % kRunsAcross * kScalesPerRun;
    const u32 row = walk.at[1] * kPatchRows + threadIdx.x / kRunsAcross;
    if (column >= columns) continue;
    const u8* const from = p.from + walk.at[2] * p.from_map.bytes(p.rows) + p.from_map.offset(row, column);
    u8* const to = p.to + walk.at[2] * p.to_map.bytes(p.rows) + p.to_map.offset(row, column);
    const u32 count = min(columns - column, kScalesPerRun);
    u32 runs[kRowsPerThread] = {};
    // One test for all four keeps their loads in flight together.
    if (count == kScalesPerRun && reinterpret_cast<u64>(from) % 4 == 0) {
#pragma unroll
      for (u32 i = 0; i < kRowsPerThread; ++i) {
        if (row + i * kRowsApart < p.rows)
          runs[i] = *reinterpret_cast<const u32*>(from + u64{i} * row_step(p.from_map));
      }
    } else {
#pragma unroll
      for (u32 i = 0; i < kRowsPerThread * kScalesPerRun; ++i) {
        if (row + i / 4 * kRowsApart < p.rows && i % 4 < count)
          runs[i / 4] |= u32{from[i / 4 * row_step(p.from_map) + i % 4]} << i % 4 * 8;
      }
    }
    if (p.to_map.layout == Fp4Layout::k128x4 && reinterpret_cast<u64>(to) % 16 == 0) {
      *reinterpret_cast<uint4*>(to) = {runs[0], runs[1], runs[2], runs[3]};
      continue;
    }
#pragma unroll
    for (u32 i = 0; i < kRowsPerThread; ++i) {
      if (row + i * kRowsApart < p.to_map.padded_rows(p.rows))
        store_run(to + u64{i} * row_step(p.to_map), min(p.to_map.padded_columns() - column, kScalesPerRun),
                  runs[i]);
    }
  }
}

}  // namespace ingot::kernels::fp4_quantize
