// A lane's sixteen elements: as they lie in memory, and as FP32.
#pragma once

#include "kernels/common/quantize.cuh"
#include "kernels/fp8_quantize/params.h"

namespace ingot::kernels::fp8_quantize {

struct Values {
  float each[kSlice];

  // NaN is passed over.
  __forceinline__ float largest(float so_far = 0) const {
#pragma unroll
    for (const float value : each) so_far = fmaxf(so_far, fabsf(value));
    return so_far;
  }

  __forceinline__ void quantize_to(u8* q, const GroupScale& scale) const {
    const auto two = [&](u32 i) { return pack_e4m3(scale.divide(each[i]), scale.divide(each[i + 1])); };
    const auto four = [&](u32 i) { return two(i) | two(i + 2) << 16; };
    *reinterpret_cast<uint4*>(q) = {four(0), four(4), four(8), four(12)};
  }
};

__forceinline__ void widen_fp16_pair(u32 pair, float* out) {
  const auto [low, high] = unpack_fp16(pair);
  out[0] = low;
  out[1] = high;
}

__forceinline__ void widen_e4m3_pair(u16 pair, float* out) {
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  widen_fp16_pair(halves, out);
}

// Zeros until it is loaded. Loading and widening are apart, so that several loads can be in flight.
template <Input kInput>
struct Slice {
  static constexpr u32 kElementBytes = kInput == Input::kFp32 ? 4 : kInput == Input::kE4M3 ? 1 : 2;
  static constexpr u64 kPerWord = 4 / kElementBytes;

  uint4 vectors[kElementBytes] = {};

  __forceinline__ void load(const void* x, u64 element) {
    const auto* source = reinterpret_cast<const uint4*>(static_cast<const u8*>(x) + element * kElementBytes);
#pragma unroll
    for (u32 i = 0; i < kElementBytes; ++i) vectors[i] = source[i];
  }

  __forceinline__ Values widen() const {
    Values values;
#pragma unroll
    for (u32 i = 0; i < kElementBytes; ++i) {
      float* const out = values.each + kPerWord * 4 * i;
      widen_word(vectors[i].x, out);
      widen_word(vectors[i].y, out + kPerWord);
      widen_word(vectors[i].z, out + 2 * kPerWord);
      widen_word(vectors[i].w, out + 3 * kPerWord);
    }
    return values;
  }

  // NaN is passed over, unless all are.
  __forceinline__ float largest() const {
    if constexpr (kInput == Input::kBf16) {
      return largest_magnitude(larger_magnitudes(largest_pair(vectors[0]), largest_pair(vectors[1])));
    } else {
      return widen().largest();
    }
  }

  static __forceinline__ void widen_word(u32 word, float* out) {
    if constexpr (kInput == Input::kBf16) {
      out[0] = low_bf16(word);
      out[1] = high_bf16(word);
    } else if constexpr (kInput == Input::kFp16) {
      widen_fp16_pair(word, out);
    } else if constexpr (kInput == Input::kFp32) {
      out[0] = __uint_as_float(word);
    } else {
      widen_e4m3_pair(word, out);
      widen_e4m3_pair(word >> 16, out + 2);
    }
  }
};

// Over each aligned run of that many lanes. The whole warp calls this.
template <int kLanes>
__forceinline__ float largest_of_lanes(float largest) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  return largest;
}

}  // namespace ingot::kernels::fp8_quantize
