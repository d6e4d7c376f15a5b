// Quantising to E4M3 in groups that share a scale, and the gated activations. Every kernel that does either
// goes through here, so fused and separate steps give the same bits.
#pragma once

#include "kernels/common/floats.cuh"
#include "kernels/common/gating.h"
#include "kernels/common/halves.cuh"

namespace ingot::kernels {

constexpr float kLargestE4M3 = 448;
// The usual floor of a group's largest magnitude, and always that of a power-of-two scale.
constexpr float kScaleFloor = 1e-10F;

// The larger magnitude in each half, with any sign. A NaN loses, so it spoils only its own element.
__forceinline__ u32 larger_magnitudes(u32 x, u32 y) {
  u32 larger;
  asm("max.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(larger) : "r"(x), "r"(y));
  return larger;
}

__forceinline__ u32 largest_pair(const uint4& pairs) {
  return larger_magnitudes(larger_magnitudes(pairs.x, pairs.y), larger_magnitudes(pairs.z, pairs.w));
}

__forceinline__ float largest_magnitude(u32 pair) {
  return fmaxf(fabsf(low_bf16(pair)), fabsf(high_bf16(pair)));
}

// Code 0 is the subnormal 2^-127, and 255 is NaN.
__forceinline__ float from_ue8m0(u32 code) {
  const float power = __uint_as_float(max(code << 23, 1U << 22));
  return fmaf(power, 0, power);
}

// The scale of a row's `block`, from the word that has it.
__forceinline__ float block_scale(u32 word, u32 block, bool ue8m0) {
  return ue8m0 ? from_ue8m0(word >> block % 4 * 8 & 0xFF) : __uint_as_float(word);
}

// The code of the least power of two that is not below a positive normal number.
__forceinline__ u32 ue8m0_above(float value) { return (__float_as_uint(value) + 0x7FFFFF) >> 23; }

// Saturates. The first value takes the low byte.
__forceinline__ u32 pack_e4m3(float first, float second) {
  u16 packed;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(packed) : "f"(second), "f"(first));
  return packed;
}

__forceinline__ float sigmoid(float x) {
  constexpr float kLog2E = 1.44269504F;
  float decay;
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(decay) : "f"(x * -kLog2E));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1 + decay));
  return result;
}

__forceinline__ float swiglu(float gate, float up) { return up * (gate * sigmoid(gate)); }

__forceinline__ float gated(const Gating& how, float gate, float up) {
  gate = min_or_nan(gate, how.limit);
  up = max_or_nan(min_or_nan(up, how.limit), -how.limit) + how.up_offset;
  return up *
         (gate * sigmoid(gate * (how.cubic != 0 ? fmaf(how.cubic * gate, gate, how.linear) : how.linear)));
}

// On pairs of BF16.
__forceinline__ u32 swiglu_pair(u32 gate, u32 up) {
  return pack_bf16(swiglu(low_bf16(gate), low_bf16(up)), swiglu(high_bf16(gate), high_bf16(up)));
}

struct GroupScale {
  float scale;
  float inverse;

  __forceinline__ GroupScale(float largest, bool power_of_two, float floor = kScaleFloor)
      : scale(fmaxf(largest, floor) / kLargestE4M3) {
    if (power_of_two) scale = __uint_as_float(ue8m0_above(fmaxf(scale, kScaleFloor)) << 23);
    inverse = 1 / scale;
  }

  // One step of refinement makes the product with the inverse round as the quotient does, at ties too.
  __forceinline__ float divide(float value) const {
    const float estimate = value * inverse;
    return fmaf(-fmaf(estimate, scale, -value), inverse, estimate);
  }

  // Two codes from a pair of BF16, and four from two.
  __forceinline__ u32 quantize(u32 pair) const {
    return pack_e4m3(divide(low_bf16(pair)), divide(high_bf16(pair)));
  }
  __forceinline__ u32 quantize(u32 first, u32 second) const {
    return quantize(first) | quantize(second) << 16;
  }

  // As scale `index` of the `count` in a row, whose words are `stride` apart. Packed, it must be a power of
  // two; the last of a row also clears the bytes after it.
  __forceinline__ void store(u32* row, u32 stride, u32 index, u32 count, bool packed) const {
    if (!packed) {
      row[u64{index} * stride] = __float_as_uint(scale);
      return;
    }
    u8* const bytes = reinterpret_cast<u8*>(row + u64{index / 4} * stride);
    bytes[index % 4] = __float_as_uint(scale) >> 23;
    if (index + 1 != count) return;
#pragma unroll
    for (u32 unused = 1; unused < 4; ++unused) {
      if (unused > index % 4) bytes[unused] = 0;
    }
  }
};

// A group of 128 BF16, held by half a warp at eight to a lane. The whole warp calls this.
__forceinline__ float largest_in_half_warp(const uint4& values) {
  float largest = largest_magnitude(largest_pair(values));
#pragma unroll
  for (int distance = 1; distance < 16; distance *= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  return largest;
}

__forceinline__ uint4 swiglu_eight(const uint4& gate, const uint4& up) {
  return {swiglu_pair(gate.x, up.x), swiglu_pair(gate.y, up.y), swiglu_pair(gate.z, up.z),
          swiglu_pair(gate.w, up.w)};
}

}  // namespace ingot::kernels
