// The quantised outputs, from the rounded norm. The whole warp calls each, and threads past the row hold
// zeros.
#pragma once

#include "kernels/allreduce_fusion/block.cuh"
#include "kernels/allreduce_fusion/vector.cuh"
#include "kernels/common/fp4.cuh"

namespace ingot::kernels::allreduce_fusion {

// The floor on a token's amax: the smallest E4M3.
constexpr float kTokenFloor = 0x1p-9F;

// Where a thread's vector lies.
struct Place {
  u32 token;
  u32 position;
  u32 index;  // in the message
  bool live;
};

// Infinite if any value is not finite, since a NaN would lose in the maxima that follow.
__forceinline__ float largest_or_infinity(const Floats& y) {
  const float largest = largest_in_block<1>(y.each);
  if (largest <= kLargestFinite) return largest;
  shared().met_bad_data = 1;
  return __uint_as_float(0x7F800000);
}

// `value`, or else NaN. A zero keeps its sign if `guard` has the same.
__forceinline__ float nan_unless_finite(float guard, float value) { return fmaf(guard, 0, value); }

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

__forceinline__ void store_static_fp8(const Params& p, Place place, const Floats& y) {
  const float factor = shared().quantizer_factor;
  if (!(nan_unless_finite(largest_in_block<1>(y.each), factor) > 0)) shared().met_bad_data = 1;
  store_fp8(p, place, y, [&](float value) { return nan_unless_finite(value, value * factor); });
}

__forceinline__ void store_nvfp4(const Params& p, Place place, const Floats& y) {
  constexpr u32 kLanes = fp4_block(false) / kValues;
  const Nvfp4Scale scale(largest_in_block<kLanes>(y.each), shared().global_scale);
  if (!place.live) return;
  if (scale.invalid()) shared().met_bad_data = 1;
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

__forceinline__ u32 padded_tokens(const Params& p) { return (p.tokens + 3) & ~3U; }

// An infinite scale has the exponent of UE8M0's NaN.
__forceinline__ void store_group_fp8(const Params& p, Place place, const Floats& y) {
  float largest = largest_or_infinity(y);
#pragma unroll 1
  for (u32 distance = 1; distance < p.group_lanes; distance *= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, static_cast<int>(distance)));
  }
  const GroupScale scale(largest, true);
  store_fp8(p, place, y, [&](float value) { return scale.divide(value); });
  if (!place.live || (place.position & (p.group_lanes - 1)) != 0) return;
  scale.store(static_cast<u32*>(p.scale_out) + place.token, padded_tokens(p),
              place.position >> (__ffs(p.group_lanes) - 1), p.groups, true);
}

__forceinline__ void store_token_fp8(const Params& p, Place place, const Floats& y, float largest_of_row) {
  const GroupScale scale(largest_of_row, false, kTokenFloor);
  store_fp8(p, place, y, [&](float value) { return scale.divide(value); });
  if (place.position == 0)
    static_cast<float*>(p.scale_out)[place.token] = nan_unless_finite(scale.scale, scale.scale);
}

// What multiplies the norm first, for the quantisers that have a `scale_factor`.
__forceinline__ float quantizer_factor(const Params& p) {
  if (p.quantizer == Quantizer::kNvfp4) return *p.scale_factor;
  const float inverse = 1 / *p.scale_factor;
  return inverse > 0 && inverse <= kLargestFinite ? inverse : __uint_as_float(kInvalidWord);
}

__forceinline__ Cause cause_of_bad_data(const Params& p) {
  const bool of_factor =
      p.scale_factor != nullptr && nvfp4_cause(shared().quantizer_factor) == Cause::kGlobalScale;
  return of_factor ? Cause::kScaleFactor : Cause::kNotFinite;
}

// Shared by the grid.
__forceinline__ void clear_scale_padding(const Params& p) {
  const u32 thread = grid_block() * blockDim.x + threadIdx.x;
  const u32 threads = grid_blocks() * blockDim.x;
  if (p.quantizer == Quantizer::kNvfp4) {
    clear_fp4_padding_rows(static_cast<u8*>(p.scale_out), p.fp4_scales, p.tokens, thread, threads);
  } else if (p.quantizer == Quantizer::kGroupFp8 && p.tokens % 4 != 0) {
    // Four threads look at the last four words of each column.
#pragma unroll 1
    for (u32 i = thread; i < ((p.groups + 3) & ~3U); i += threads) {
      const u32 word = (i / 4 + 1) * padded_tokens(p) - 4 + i % 4;
      if (i % 4 >= p.tokens % 4 && word < p.scale_words) static_cast<u32*>(p.scale_out)[word] = 0;
    }
  }
}

}  // namespace ingot::kernels::allreduce_fusion
