// Random operands, made on the device.
#pragma once

#include "kernels/common/entry.cuh"
#include "tools/bench/kernels/params.h"

namespace ingot::kernels::bench {

// SplitMix64's output function.
__forceinline__ u64 scramble(u64 x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// In (0, 1), from 16 bits.
__forceinline__ float uniform(u64 bits) { return (static_cast<float>(bits & 0xFFFF) + 0.5F) / 65536; }

__forceinline__ u32 normal_e4m3_pair(u64 bits, float deviation) {
  const float radius = deviation * sqrtf(-2 * __logf(uniform(bits)));
  const float angle = 6.2831853F * uniform(bits >> 16);
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
      : "=h"(pair)
      : "f"(radius * __cosf(angle)), "f"(radius * __sinf(angle)));
  return pair;
}

INGOT_KERNEL(const FillParams p) {
  for (u64 i = u64{blockIdx.x} * blockDim.x + threadIdx.x; i < p.count; i += u64{gridDim.x} * blockDim.x) {
    const u64 bits = scramble(scramble(p.seed) + i * 0x9E3779B97F4A7C15);
    if (p.labels != nullptr && p.labels[i / p.row_words % p.rows] < 0) {
      p.words[i] = 0xFFFFFFFF;
    } else if (p.e4m3_deviation != 0) {
      p.words[i] = normal_e4m3_pair(bits, p.e4m3_deviation) | normal_e4m3_pair(bits >> 32, p.e4m3_deviation)
                                                                  << 16;
    } else if (p.packed_scales) {
      p.words[i] = 0x77777777 + (static_cast<u32>(bits) & 0x03030303);  // 2^-8 to 2^-5
    } else {
      p.words[i] = __float_as_uint(0.004F + 0.008F * uniform(bits));
    }
  }
}

}  // namespace ingot::kernels::bench
