// tcgen05 MMAs on 16-bit values whose left operand is in tensor memory, where threads store it. A row is a
// lane, and a column holds two values, the earlier one in its low half. A whole converged warp calls each
// function.
#pragma once

#include "kernels/common/tcgen05.cuh"

namespace ingot::kernels::tcgen05 {

constexpr u32 kF16MmaK = 16;

// FP16 has type code 0, and BF16 has 1.
constexpr u32 f16_instruction(u32 m, u32 n, bool fp16) {
  return plain_instruction(m, n) | (fp16 ? 0 : 1U << 7 | 1U << 10);
}

// d (+)= a * b^T, over kF16MmaK elements.
template <u32 kGroup>
__forceinline__ void multiply_stored(u32 d, u32 a, u64 b, u32 instruction, bool accumulate) {
  if (!elect_one()) return;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %4, 0;"
      "  tcgen05.mma.cta_group::%5.kind::f16 [%0], [%1], %2, %3, p; }" ::"r"(d),
      "r"(a), "l"(b), "r"(instruction), "r"(u32{accumulate}), "n"(kGroup)
      : "memory");
}

// clang-format off
#define INGOT_W4(i) "r"(words[i]), "r"(words[(i) + 1]), "r"(words[(i) + 2]), "r"(words[(i) + 3])

// The reverse of load(), for 16 columns. It has finished only after wait_for_stores().
__forceinline__ void store(u32 address, const u32 (&words)[16]) {
  asm volatile("tcgen05.st.sync.aligned.32x32b.x16.b32 [%16],"
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15};"
               :: INGOT_W4(0), INGOT_W4(4), INGOT_W4(8), INGOT_W4(12), "r"(address) : "memory");
}
// clang-format on

__forceinline__ void wait_for_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

}  // namespace ingot::kernels::tcgen05
