// Blackwell's tensor cores and tensor memory.
//
// kGroup is the cta_group, the same throughout a kernel. With 2, a cluster of two blocks works as a pair.
// Both allocate and deallocate; only the even one, the leader, multiplies, copies and commits, for both.
//
// A whole converged warp calls each function. Where one thread must issue, the wrapper elects it; the
// election picks the same lane each time, so a commit always covers the warp's earlier work.
#pragma once

#include "kernels/common/mbarrier.cuh"
#include "kernels/common/tcgen05_descriptors.h"

// Family targets take only the first name of a scale's block, and NVRTC 12.8 knows only the second.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 8
#define INGOT_BLOCK_SCALE(values, per_row) ".block_scale.scale_vec::" #per_row "X"
#else
#define INGOT_BLOCK_SCALE(values, per_row) ".block_scale.block" #values
#endif

namespace ingot::kernels::tcgen05 {

// A power of two from 32 to 512 columns, or kMostColumns, once for the block. `base` is in shared memory, and
// may be read after fence_before_sync(), a barrier and fence_after_sync().
template <u32 kGroup = 1>
__forceinline__ void allocate(u32& base, u32 columns) {
#define INGOT_ALLOCATE(kind)                                                                         \
  asm volatile("tcgen05.alloc" kind                                                                  \
               ".cta_group::%2.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(shared_address(&base)), \
               "r"(columns), "n"(kGroup)                                                             \
               : "memory")
  if (kMostColumns > 512 && columns > 512) {
    INGOT_ALLOCATE(".exclusive");
  } else {
    INGOT_ALLOCATE("");
  }
  asm volatile("tcgen05.relinquish_alloc_permit.cta_group::%0.sync.aligned;" ::"n"(kGroup));
}

template <u32 kGroup = 1>
__forceinline__ void deallocate(u32 base, u32 columns) {
#define INGOT_DEALLOCATE(kind)                                                                             \
  asm volatile("tcgen05.dealloc" kind ".cta_group::%2.sync.aligned.b32 %0, %1;" ::"r"(base), "r"(columns), \
               "n"(kGroup)                                                                                 \
               : "memory")
  if (kMostColumns > 512 && columns > 512) {
    INGOT_DEALLOCATE(".exclusive");
  } else {
    INGOT_DEALLOCATE("");
  }
}

// Around each hand-over of tensor memory through a barrier.
__forceinline__ void fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
__forceinline__ void fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

// d (+)= a * b^T, over the instruction's K.
template <u32 kGroup = 1>
__forceinline__ void multiply(u32 d, u64 a, u64 b, u32 instruction, bool accumulate) {
  if (!elect_one()) return;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %4, 0;"
      "  tcgen05.mma.cta_group::%5.kind::f8f6f4 [%0], %1, %2, %3, p; }" ::"r"(d),
      "l"(a), "l"(b), "r"(instruction), "r"(u32{accumulate}), "n"(kGroup)
      : "memory");
}

// The same, with each row of a and of b scaled by a byte of its word in tensor memory.
template <u32 kGroup = 1>
__forceinline__ void multiply_scaled(u32 d, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales,
                                     bool accumulate) {
  if (!elect_one()) return;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %6, 0;"
      "  tcgen05.mma.cta_group::%7.kind::mxf8f6f4" INGOT_BLOCK_SCALE(
          32, 1) " [%0], %1, %2, %3, [%4], [%5], p; }" ::"r"(d),
      "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(u32{accumulate}), "n"(kGroup)
      : "memory");
}

// The same for packed E2M1 values, with a scale for every 32 if kMx, and otherwise for every 16.
template <bool kMx, u32 kGroup = 1>
__forceinline__ void multiply_fp4(u32 d, u64 a, u64 b, u32 instruction, u32 a_scales, u32 b_scales,
                                  bool accumulate) {
  if (!elect_one()) return;
#define INGOT_FP4_MMA(kind)                                                                             \
  asm volatile(                                                                                         \
      "{ .reg .pred p; setp.ne.u32 p, %6, 0;"                                                           \
      "  tcgen05.mma.cta_group::%7.kind::" kind " [%0], %1, %2, %3, [%4], [%5], p; }" ::"r"(d),         \
      "l"(a), "l"(b), "r"(instruction), "r"(a_scales), "r"(b_scales), "r"(u32{accumulate}), "n"(kGroup) \
      : "memory")
  if constexpr (kMx) {
    INGOT_FP4_MMA("mxf4" INGOT_BLOCK_SCALE(32, 2));
  } else {
    INGOT_FP4_MMA("mxf4nvf4" INGOT_BLOCK_SCALE(16, 4));
  }
}

// 32 lines of 16 bytes, into four columns of each quarter of the lanes.
template <u32 kGroup = 1>
__forceinline__ void copy_scales(u32 destination, u64 source) {
  if (!elect_one()) return;
  asm volatile("tcgen05.cp.cta_group::%2.32x128b.warpx4 [%0], %1;" ::"r"(destination), "l"(source),
               "n"(kGroup)
               : "memory");
}

// One arrival, once the warp's earlier copies and multiplies have finished. In a pair, on the barrier's twin
// too.
template <u32 kGroup = 1>
__forceinline__ void commit(Mbarrier& barrier) {
  if (!elect_one()) return;
  if constexpr (kGroup == 1) {
    asm volatile(
        "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(barrier.address())
        : "memory");
  } else {
    constexpr u16 kBothBlocks = 3;
    asm volatile(
        "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], "
        "%1;" ::"r"(barrier.address()),
        "h"(kBothBlocks)
        : "memory");
  }
}

// clang-format off
#define INGOT_V4(i) "=f"(v[i]), "=f"(v[(i) + 1]), "=f"(v[(i) + 2]), "=f"(v[(i) + 3])
#define INGOT_V16(i) INGOT_V4(i), INGOT_V4((i) + 4), INGOT_V4((i) + 8), INGOT_V4((i) + 12)

// Thread t gets as many columns as `v` has of the lane t past the address's. Warp w reaches only lanes 32 * (w % 4) on.
// The wait is in the same statement, so that no use of `v` can move before it.
__forceinline__ void load(u32 address, float (&v)[32]) {
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x32.b32"
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
               " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, [%32];"
               " tcgen05.wait::ld.sync.aligned;"
               : INGOT_V16(0), INGOT_V16(16) : "r"(address) : "memory");
}
__forceinline__ void load(u32 address, float (&v)[16]) {
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x16.b32"
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, [%16];"
               " tcgen05.wait::ld.sync.aligned;"
               : INGOT_V16(0) : "r"(address) : "memory");
}
// clang-format on

}  // namespace ingot::kernels::tcgen05
