// Copies scales to another layout, a run at a time. The source's padding is not read, and the copy's is
// zeros.
#include "kernels/fp4_quantize/params.h"
#include "kernels/fp4_quantize/walk.cuh"

namespace ingot::kernels::fp4_quantize {

INGOT_KERNEL(const __grid_constant__ ConvertParams p, const LaunchState launch) {
  join_stream_order(launch);
  const u32 padded_rows = p.to_map.padded_rows(p.rows);
#pragma unroll 1
  for (Walk walk(ceil_div(p.to_map.columns, kScalesPerRun)); walk.row < p.groups * padded_rows;
       walk.advance()) {
    const u32 group = walk.row / padded_rows;
    const u32 row = walk.row % padded_rows;
    const u32 column = walk.column * kScalesPerRun;
    const u32 left = p.to_map.columns - column;
    const u8* const from = p.from + group * p.from_map.bytes(p.rows) + p.from_map.offset(row, column);
    u8* const to = p.to + group * p.to_map.bytes(p.rows) + p.to_map.offset(row, column);
    u32 run = 0;
#pragma unroll
    for (u32 i = 0; i < kScalesPerRun; ++i) {
      if (row < p.rows && i < left) run |= u32{from[i]} << 8 * i;
    }
    if (p.to_map.layout != Fp4Layout::kLinear) {
      *reinterpret_cast<u32*>(to) = run;
      continue;
    }
#pragma unroll
    for (u32 i = 0; i < kScalesPerRun; ++i) {
      if (i < left) to[i] = run >> 8 * i;
    }
  }
}

}  // namespace ingot::kernels::fp4_quantize
