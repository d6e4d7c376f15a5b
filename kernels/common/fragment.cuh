// Moving fragments of 16-bit values to and from shared memory. In an 8x8 fragment, lane l holds row l / 4,
// columns 2 * (l % 4) and the next.
#pragma once

#include "kernels/common/mbarrier.cuh"

namespace ingot::kernels {

__forceinline__ u32 pack_bf16(float low, float high) {
  u32 packed;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  return packed;
}

// Lane l gives the 16 bytes that take row l % 8 of fragment l / 8.
__forceinline__ void store_fragments(void* shared_row, u32 f0, u32 f1, u32 f2, u32 f3) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(shared_row)),
      "r"(f0), "r"(f1), "r"(f2), "r"(f3)
      : "memory");
}

__forceinline__ void load_fragments(u32 shared_row, u32 (&fragments)[4]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(shared_row)
               : "memory");
}

// Stores, with each fragment transposed.
__forceinline__ void store_transposed_fragments(void* shared_row, u32 f0, u32 f1, u32 f2, u32 f3) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   shared_address(shared_row)),
               "r"(f0), "r"(f1), "r"(f2), "r"(f3)
               : "memory");
}

}  // namespace ingot::kernels
