// Hopper's warpgroup MMA on 16-bit values or E4M3, with the first operand in registers (RS).
#pragma once

#include "kernels/common/wgmma.cuh"

namespace ingot::kernels {

// clang-format off
#define INGOT_WGMMA_16_ASM(N, COUNT, TYPE, OPERANDS)                                                         \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE                               \
               " {" INGOT_R##COUNT "}, " OPERANDS ", 1, 1, 1, 0;"                                            \
               : INGOT_D##COUNT(0) : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "l"(b))

// d += a[64 x 16] * b[N x 16]^T, with d as in wgmma_e4m3. A lane gives two pairs of each of its two rows.
#define INGOT_WGMMA_RS(N, COUNT, OPERANDS, ACCUMULATE)                                                       \
  template <bool kFp16>                                                                                      \
  __forceinline__ void wgmma_16(float (&d)[COUNT], const u32* upper, const u32* lower, u64 b) {              \
    if constexpr (kFp16) {                                                                                   \
      INGOT_WGMMA_16_ASM(N, COUNT, "f16", OPERANDS);                                                         \
    } else {                                                                                                 \
      INGOT_WGMMA_16_ASM(N, COUNT, "bf16", OPERANDS);                                                        \
    }                                                                                                        \
  }                                                                                                          \
  /* The same with a K of 32. */                                                                             \
  __forceinline__ void wgmma_e4m3(float (&d)[COUNT], const uint4& a, u64 b, bool accumulate) {               \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, " ACCUMULATE ", 0;"                                         \
                 "  wgmma.mma_async.sync.aligned.m64n" #N "k32.f32.e4m3.e4m3"                                \
                 "  {" INGOT_R##COUNT "}, " OPERANDS ", p, 1, 1; }"                                          \
                 : INGOT_D##COUNT(0) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(u32{accumulate}));\
  }                                                                                                          \
  /* Keeps d's readers and writers on their side of a fence or a wait. */                                    \
  __forceinline__ void pin(float (&d)[COUNT]) { asm volatile("" : INGOT_D##COUNT(0) :: "memory"); }

INGOT_WGMMA_RS(32, 16, "{%16, %17, %18, %19}, %20", "%21")
INGOT_WGMMA_RS(64, 32, "{%32, %33, %34, %35}, %36", "%37")
INGOT_WGMMA_RS(96, 48, "{%48, %49, %50, %51}, %52", "%53")
INGOT_WGMMA_RS(128, 64, "{%64, %65, %66, %67}, %68", "%69")
// clang-format on

template <u32 kStillRunning>
__forceinline__ void wgmma_wait_until() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillRunning) : "memory");
}

}  // namespace ingot::kernels
