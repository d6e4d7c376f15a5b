// FP4 rows to BF16, FP16 or FP32.
#include "kernels/common/fp4.cuh"
#include "kernels/fp4_quantize/params.h"
#include "kernels/fp4_quantize/walk.cuh"

namespace ingot::kernels::fp4_quantize {

static_assert(kDecodedPerThread == kE2M1PerWord);

__forceinline__ u32 pack_fp16(float low, float high) {
  u32 packed;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  return packed;
}

__forceinline__ void store_decoded(const RowParams& p, u64 element, u32 word, float scale) {
  const auto value = [&](u32 i) { return from_e2m1(word >> 4 * i) * scale; };
  if (p.wide_type == Input::kFp32) {
    float4* const to = static_cast<float4*>(p.wide) + element / 4;
    to[0] = {value(0), value(1), value(2), value(3)};
    to[1] = {value(4), value(5), value(6), value(7)};
    return;
  }
  const auto pair = [&](u32 i) {
    return p.wide_type == Input::kFp16 ? pack_fp16(value(i), value(i + 1))
                                       : pack_bf16(value(i), value(i + 1));
  };
  static_cast<uint4*>(p.wide)[element / 8] = {pair(0), pair(2), pair(4), pair(6)};
}

INGOT_KERNEL(const __grid_constant__ RowParams p, const LaunchState launch) {
  join_stream_order(launch);
  const float given = p.global_scale != nullptr ? *p.global_scale : 1;
  const float factor = p.inverse_global_scale ? given : __frcp_rn(given);
  const float limit = limit_under(p.inverse_global_scale ? __frcp_rn(given) : given);
  u32 invalid = 0;
#pragma unroll 1
  for (Walk walk(p.k / kDecodedPerThread); walk.row < p.m; walk.advance()) {
    const u32 k = walk.column * kDecodedPerThread;
    const u32 word = reinterpret_cast<const u32*>(p.q + u64{walk.row} * p.q_row_bytes)[walk.column];
    const u32 code = p.scales[p.map.offset(walk.row, p.mx ? k / fp4_block(true) : k / fp4_block(false))];
    float scale = p.mx ? from_ue8m0(code) : from_nvfp4_scale(code);
    if (scale > limit) {
      scale = __uint_as_float(kInvalidWord);
      if (k % fp4_block(false) == 0) ++invalid;
    }
    store_decoded(p, u64{walk.row} * p.wide_row_stride + k, word, scale * factor);
  }
  count_invalid_in_warp(launch, Cause::kGlobalScale, invalid);
}

}  // namespace ingot::kernels::fp4_quantize
