// Hopper's warpgroup MMA on E4M3 tiles in shared memory.
#pragma once

#include "kernels/common/mbarrier.cuh"

namespace ingot::kernels {

constexpr u32 kWgmmaM = 64;
constexpr u32 kWgmmaK = 32;

// A K-major tile of 128-byte rows with the 128-byte swizzle, aligned to 1024 bytes.
struct WgmmaTile {
  u32 start;  // in 16-byte units

  // Called by a whole warp. The shuffle keeps the assembler from recomputing `start` before each MMA.
  __forceinline__ explicit WgmmaTile(const void* shared)
      : start(from_lane(shared_address(shared) % (1U << 18) / 16, 0)) {}

  // For the tile that lies `offset` 16-byte units further on.
  __forceinline__ u64 descriptor(u32 offset) const { return with_start(start + offset); }

  static __forceinline__ u64 descriptor_at(u32 address) { return with_start(address % (1U << 18) / 16); }

 private:
  static __forceinline__ u64 with_start(u32 units) {
    constexpr u64 kSwizzle128 = 1ULL << 62;
    constexpr u64 kEightRowStride = (1024ULL / 16) << 32;
    return kSwizzle128 | kEightRowStride | units;
  }
};

__forceinline__ void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__forceinline__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// clang-format off
#define INGOT_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define INGOT_D8(i) INGOT_D4(i), INGOT_D4((i) + 4)
#define INGOT_D16(i) INGOT_D8(i), INGOT_D8((i) + 8)
#define INGOT_D32(i) INGOT_D16(i), INGOT_D16((i) + 16)
#define INGOT_D48(i) INGOT_D32(i), INGOT_D16((i) + 32)
#define INGOT_D64(i) INGOT_D32(i), INGOT_D32((i) + 32)
#define INGOT_R4 "%0, %1, %2, %3"
#define INGOT_R8 INGOT_R4 ", %4, %5, %6, %7"
#define INGOT_R16 INGOT_R8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define INGOT_R32 INGOT_R16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define INGOT_R48 INGOT_R32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define INGOT_R64 INGOT_R48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// d (+)= a[64 x 32] * b[N x 32]^T. Warp w holds rows 16w to 16w + 15; d[4j], d[4j + 1] are the 8x8
// fragment of its upper rows and columns 8j on, and d[4j + 2], d[4j + 3] that of its lower rows.
#define INGOT_WGMMA_E4M3(N, COUNT, A, B, ACCUMULATE)                                        \
  __forceinline__ void wgmma_e4m3(float (&d)[COUNT], u64 a, u64 b, bool accumulate) {       \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %" #ACCUMULATE ", 0;"                      \
                 "  wgmma.mma_async.sync.aligned.m64n" #N "k32.f32.e4m3.e4m3"               \
                 "  {" INGOT_R##COUNT "}, %" #A ", %" #B ", p, 1, 1; }"                     \
                 : INGOT_D##COUNT(0) : "l"(a), "l"(b), "r"(u32{accumulate}));               \
  }                                                                                         \
  /* Waits for all committed MMAs. Naming d keeps its readers behind the wait. */           \
  __forceinline__ void wgmma_wait(float (&d)[COUNT]) {                                      \
    asm volatile("wgmma.wait_group.sync.aligned 0;" : INGOT_D##COUNT(0) :: "memory");       \
  }

INGOT_WGMMA_E4M3(32, 16, 16, 17, 18)
INGOT_WGMMA_E4M3(64, 32, 32, 33, 34)
INGOT_WGMMA_E4M3(128, 64, 64, 65, 66)
// clang-format on

}  // namespace ingot::kernels
