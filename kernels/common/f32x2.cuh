// Blackwell's arithmetic on pairs of FP32, which takes half the issue slots and rounds as the scalar forms
// do.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels {

__forceinline__ u64 f32x2(float low, float high) {
  u64 pair;
  asm("mov.b64 %0, {%1, %2};" : "=l"(pair) : "f"(low), "f"(high));
  return pair;
}

__forceinline__ u64 mul_f32x2(u64 a, u64 b) {
  u64 product;
  asm("mul.rn.f32x2 %0, %1, %2;" : "=l"(product) : "l"(a), "l"(b));
  return product;
}

// sums[0, 2) += values[0, 2) * factors
__forceinline__ void fma_f32x2(float* sums, const float* values, u64 factors) {
  u64 pair = f32x2(sums[0], sums[1]);
  asm("fma.rn.f32x2 %0, %1, %2, %0;" : "+l"(pair) : "l"(f32x2(values[0], values[1])), "l"(factors));
  asm("mov.b64 {%0, %1}, %2;" : "=f"(sums[0]), "=f"(sums[1]) : "l"(pair));
}

}  // namespace ingot::kernels
