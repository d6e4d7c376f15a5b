// Pairs of FP16 or of BF16 in one register.
#pragma once

#include "kernels/common/fragment.cuh"

namespace ingot::kernels {

__forceinline__ u32 pack_fp16(float low, float high) {
  u32 packed;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  return packed;
}

// Two pairs from four codes.
__forceinline__ uint2 fp16_from_e4m3(u32 codes) {
  uint2 pairs;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2;"
      "  cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs.x), "=r"(pairs.y)
      : "r"(codes));
  return pairs;
}

// One half of a pair, in both. The assembler folds this into the arithmetic.
__forceinline__ u32 twice(u32 pair, bool high) {
  u16 halves[2];
  u32 both;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(both) : "h"(high ? halves[1] : halves[0]));
  return both;
}

template <bool kFp16>
__forceinline__ u32 times(u32 first, u32 second) {
  u32 product;
  if constexpr (kFp16) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(first), "r"(second));
  } else {
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(first), "r"(second));
  }
  return product;
}

template <bool kFp16>
__forceinline__ u32 plus(u32 first, u32 second) {
  u32 sum;
  if constexpr (kFp16) {
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum) : "r"(first), "r"(second));
  } else {
    asm("add.rn.bf16x2 %0, %1, %2;" : "=r"(sum) : "r"(first), "r"(second));
  }
  return sum;
}

__forceinline__ float low_bf16(u32 pair) { return __uint_as_float(pair << 16); }
__forceinline__ float high_bf16(u32 pair) { return __uint_as_float(pair & 0xFFFF0000); }

__forceinline__ float2 unpack_fp16(u32 pair) {
  float2 both;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(both.x), "=f"(both.y)
      : "r"(pair));
  return both;
}

template <bool kFp16>
__forceinline__ u32 times_plus(u32 first, u32 second, u32 addend) {
  u32 result;
  if constexpr (kFp16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(first), "r"(second), "r"(addend));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(first), "r"(second), "r"(addend));
  }
  return result;
}

__forceinline__ u32 pack_pair(bool fp16, float low, float high) {
  return fp16 ? pack_fp16(low, high) : pack_bf16(low, high);
}

__forceinline__ float2 unpack_pair(bool fp16, u32 pair) {
  return fp16 ? unpack_fp16(pair) : float2{low_bf16(pair), high_bf16(pair)};
}

}  // namespace ingot::kernels
