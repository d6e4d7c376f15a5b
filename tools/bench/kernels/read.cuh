// Reads a buffer as fast as memory allows: to time a floor, or to evict L2.
#pragma once

#include "kernels/common/entry.cuh"
#include "tools/bench/kernels/params.h"

namespace ingot::kernels::bench {

INGOT_KERNEL(const ReadParams p) {
  constexpr u32 kInFlight = 4;
  const auto* data = static_cast<const uint4*>(p.data);
  const u64 count = p.bytes / sizeof(uint4);
  const u64 first = u64{blockIdx.x} * INGOT_THREADS * kInFlight + threadIdx.x;
  u32 folded = 0;
  for (u64 base = first; base < count; base += u64{gridDim.x} * INGOT_THREADS * kInFlight) {
    uint4 values[kInFlight] = {};
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
      if (base + i * INGOT_THREADS < count) values[i] = data[base + i * INGOT_THREADS];
    }
#pragma unroll
    for (const uint4& value : values) folded ^= value.x ^ value.y ^ value.z ^ value.w;
  }
  // Almost never true, but the compiler cannot drop the loads.
  if (folded == 0x9E3779B9) *p.sink = folded;
}

}  // namespace ingot::kernels::bench
