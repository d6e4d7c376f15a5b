// Lays a dense layer out as an Fp4Matrix, at load time. A warp takes a row. Bad data gets a scale of NaN.
#include "kernels/common/entry.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/moe_experts/fp4_matrix.h"
#include "kernels/moe_experts/saved_scales.cuh"

namespace ingot::kernels::moe_experts {

constexpr u32 kInvalidByte = kInvalidWord & 0xFF;

// Invalid unless the byte holds the scale exactly.
__forceinline__ u32 byte_of_scale(bool mx, float scale) {
  const u32 code = mx ? __float_as_uint(scale) >> 23 & 0xFF : pack_e4m3(scale, 0) & 0x7F;
  return scale_of_byte(mx ? ScaleType::kE8m0 : ScaleType::kE4m3, code) == scale ? code : kInvalidByte;
}

INGOT_KERNEL(const __grid_constant__ PackParams p, const LaunchState launch) {
  join_stream_order(launch);
  const Source& source = p.matrices[0];
  const Fp4Matrix to{source.layout.panels * kPackedRows, source.k, source.layout.format == Format::kMxfp4};
  const Fp4ScaleMap map = to.map();
  const float alpha = source.factors != nullptr ? *source.factors : 1;
  if (blockIdx.x == 0 && threadIdx.x == 0)
    *reinterpret_cast<float*>(source.packed + to.alpha_offset()) = alpha;
  constexpr u32 kWarps = INGOT_THREADS / 32;
#pragma unroll 1
  for (u32 row = blockIdx.x * kWarps + warp_index(); row < to.n; row += gridDim.x * kWarps) {
    const u64 first_word = u64{row} * (to.k / 8);
#pragma unroll 4
    for (u64 word = first_word + lane_index(); word < first_word + to.k / 8; word += 32)
      reinterpret_cast<u32*>(source.packed)[word] = reinterpret_cast<const u32*>(source.codes)[word];
    u32 bad = 0;
#pragma unroll 1
    for (u32 column = lane_index(); column < map.columns; column += 32) {
      const float scale = saved_scale(source, u64{row / p.block_rows} * map.columns + column);
      const u32 code = isfinite(alpha) ? byte_of_scale(to.mx, scale) : kInvalidByte;
      source.packed[to.scales_offset() + map.offset(row, column)] = static_cast<u8>(code);
      bad += code == kInvalidByte ? 1 : 0;
    }
    if (__reduce_add_sync(kAllLanes, bad) != 0 && lane_index() == 0) count_invalid(launch, Cause::kWeight);
  }
}

}  // namespace ingot::kernels::moe_experts
