// The quantised outputs, from the rounded norm. The whole warp calls each, and threads past the row hold
// zeros.
#pragma once

#include "kernels/allreduce_fusion/row.cuh"
#include "kernels/allreduce_fusion/vector.cuh"
#include "kernels/common/fp4.cuh"

namespace ingot::kernels::allreduce_fusion {

// The least largest magnitude of a token: the smallest E4M3.
constexpr float kTokenFloor = 0x1p-9F;

// Where a thread's vector lies.
struct Place {
  u32 token;
  u32 position;
  u32 index;  // in the message
  bool live;
};

template <class Scale>
__forceinline__ void store_fp8(const Params& p, Place place, const Floats& y, Scale scaled) {
  if (!place.live) return;
  const auto two = [&](u32 i) { return pack_e4m3(scaled(y.each[i]), scaled(y.each[i + 1])); };
  const auto four = [&](u32 i) { return two(i) | two(i + 2) << 16; };
  if constexpr (kValues == 8) {
    reinterpret_cast<uint2*>(p.quant_out)[place.index] = {four(0), four(4)};
  } else {
    reinterpret_cast<u32*>(p.quant_out)[place.index] = four(0);
  }
}

__forceinline__ void store_nvfp4(const Params& p, Place place, const Floats& y) {
  constexpr u32 kLanes = fp4_block(false) / kValues;
  const Nvfp4Scale scale(largest_in_block<kLanes>(y.each), shared().quantizer_factor);
  if (!place.live) return;
  float eight[kE2M1PerWord] = {};
#pragma unroll
  for (u32 i = 0; i < kValues; ++i) eight[i] = y.each[i];
  if constexpr (kValues == 8) {
    reinterpret_cast<u32*>(p.quant_out)[place.index] = scale.quantize_eight(eight);
  } else {
    reinterpret_cast<u16*>(p.quant_out)[place.index] = scale.quantize_eight(eight);
  }
  if (place.position % kLanes != 0) return;
  store_fp4_scale(static_cast<u8*>(p.scale_out), p.fp4_scales, place.token, place.position / kLanes,
                  scale.code());
}

__forceinline__ void store_group_fp8(const Params& p, Place place, const Floats& y) {
  float largest = y.largest();
#pragma unroll 1
  for (u32 distance = 1; distance < p.group_lanes; distance *= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, static_cast<int>(distance)));
  }
  const GroupScale scale(largest, true);
  store_fp8(p, place, y, [&](float value) { return scale.divide(value); });
  if (!place.live || (place.position & (p.group_lanes - 1)) != 0) return;
  scale.store(static_cast<u32*>(p.scale_out) + place.token, (p.tokens + 3) & ~3U,
              place.position >> (__ffs(p.group_lanes) - 1), p.groups, true);
}

// The whole cluster calls this.
__forceinline__ void store_token_fp8(const Params& p, Place place, const Floats& y, Row& row) {
  const GroupScale scale(row.largest(y.largest()), false, kTokenFloor);
  store_fp8(p, place, y, [&](float value) { return scale.divide(value); });
  if (place.position == 0) static_cast<float*>(p.scale_out)[place.token] = scale.scale;
}

// What multiplies the norm first, for the quantisers that have a `scale_factor`.
__forceinline__ float quantizer_factor(const Params& p) {
  return p.quantizer == Quantizer::kNvfp4 ? *p.scale_factor : 1 / *p.scale_factor;
}

// Shared by the grid.
__forceinline__ void clear_scale_padding(const Params& p) {
  if (p.quantizer != Quantizer::kNvfp4) return;
  clear_fp4_padding_rows(static_cast<u8*>(p.scale_out), p.fp4_scales, p.tokens,
                         grid_block() * blockDim.x + threadIdx.x, grid_blocks() * blockDim.x);
}

}  // namespace ingot::kernels::allreduce_fusion
