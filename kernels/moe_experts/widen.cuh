// Multiplies tokens in E4M3 by their scales, and rounds them to 16 bits. A lane takes sixteen columns.
#include "kernels/common/entry.cuh"
#include "kernels/fp8_quantize/slice.cuh"
#include "kernels/moe_experts/params.h"

namespace ingot::kernels::moe_experts {

using fp8_quantize::kScaleBlock, fp8_quantize::kSlice;

__forceinline__ float scale_at(const WidenParams& p, u64 token, u32 column) {
  const u32 word_columns = p.ue8m0 ? 4 * kScaleBlock : kScaleBlock;
  const u32 word = p.scales[token * ceil_div(p.hidden, word_columns) + column / word_columns];
  return p.ue8m0 ? from_ue8m0(word >> column / kScaleBlock % 4 * 8 & 0xFF) : __uint_as_float(word);
}

// An infinity becomes NaN, since an activation's clamp could hide it.
__forceinline__ u32 rounded_pair(bool fp16, float low, float high) {
  const u32 pair = pack_pair(fp16, low, high);
  return fp16 ? times_plus<true>(pair, 0, pair) : times_plus<false>(pair, 0, pair);
}

INGOT_KERNEL(const __grid_constant__ WidenParams p, const LaunchState launch) {
  join_stream_order(launch);
  const u32 spans = ceil_div(p.hidden, kWidenedColumns);
  constexpr u32 kWarps = INGOT_THREADS / 32;
#pragma unroll 1
  for (u64 item = blockIdx.x * kWarps + warp_index(); item < u64{p.tokens} * spans;
       item += gridDim.x * kWarps) {
    const u64 token = item / spans;
    const u32 column = static_cast<u32>(item - token * spans) * kWidenedColumns + lane_index() * kSlice;
    if (column >= p.hidden) continue;
    fp8_quantize::Slice<fp8_quantize::Input::kE4M3> codes;
    codes.load(p.codes, token * p.code_row_stride + column);
    const float scale = scale_at(p, token, column);
    const fp8_quantize::Values values = codes.widen();
    const auto two = [&](u32 i) {
      return rounded_pair(p.fp16, values.each[i] * scale, values.each[i + 1] * scale);
    };
    uint4* const out = reinterpret_cast<uint4*>(p.out + token * p.out_row_stride + column);
    out[0] = {two(0), two(2), two(4), two(6)};
    out[1] = {two(8), two(10), two(12), two(14)};
  }
}

}  // namespace ingot::kernels::moe_experts
