// A warp's MMA on 16-bit values or E4M3.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels {

// sum += left[16 x 16] * right[8 x 16]^T. A lane gives two pairs of rows lane / 4 and 8 more of `left`, and
// of row lane / 4 of `right`. It has the sums of those two rows, in columns 2 * (lane % 4) and the next.
// E4M3 has four codes in place of each pair, and so twice the K.
template <bool kFp16, bool kE4m3 = false>
__forceinline__ void mma(float (&sum)[4], const u32* upper, const u32* lower, const u32* right) {
#define INGOT_MMA(K, TYPE)                                                   \
  asm("mma.sync.aligned.m16n8k" #K ".row.col.f32." TYPE "." TYPE             \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(right[0]), "r"(right[1]))
  if constexpr (kE4m3) {
    INGOT_MMA(32, "e4m3");
  } else if constexpr (kFp16) {
    INGOT_MMA(16, "f16");
  } else {
    INGOT_MMA(16, "bf16");
  }
}

}  // namespace ingot::kernels
