// Multiplies 64 rows by kRows rows, along 128 bytes of K. Operands in shared memory have the 128-byte
// swizzle. Four warps call these together, and the sums are laid out as wgmma's.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/packed_mma.cuh"

namespace ingot::kernels::gemm {

#if __CUDA_ARCH__ == 900
constexpr bool kHasWgmma = true;
#else
constexpr bool kHasWgmma = false;
#endif

// This warp's 16 rows of the 64 in shared memory.
__forceinline__ DecodedFragment fragment_in(u32 slab) {
  const u32 row = threadIdx.x / 32 % 4 * 16 + lane_index() % 16;
  DecodedFragment fragment;
#pragma unroll
  for (u32 i = 0; i < 8; i += 2) {
    u32 four[4];
    load_fragments(slab + row * 128 + ((i + lane_index() / 16) ^ row % 8) * 16, four);
    fragment.upper[i] = four[0];
    fragment.lower[i] = four[1];
    fragment.upper[i + 1] = four[2];
    fragment.lower[i + 1] = four[3];
  }
  return fragment;
}

// Adds to the sums. Only the first `rows` of the second operand count. Afterwards it may be overwritten.
template <bool kFp8, bool kFp16, u32 kRows>
__forceinline__ void multiply_slab(float (&sums)[kRows / 2], DecodedFragment first, u32 second, u32 rows) {
  const auto& [upper, lower] = first;
#if __CUDA_ARCH__ == 900
  static_assert(!kFp8);
  const u64 descriptor = WgmmaTile::descriptor_at(second);
  pin(sums);
  pin(first);
  wgmma_begin();
#pragma unroll
  for (u32 i = 0; i < 8; i += 2) wgmma_16<kFp16>(sums, upper + i, lower + i, descriptor + i);
  wgmma_commit();
  wgmma_wait_until<0>();
  pin(sums);
#else
  const u32 offset = lane_index() % 8 * 128 + (lane_index() / 8 ^ lane_index() % 8) * 16;
#pragma unroll
  for (u32 group = 0; group < kRows / 8; ++group) {
    auto& four = reinterpret_cast<float(&)[4]>(sums[group * 4]);
    if (group * 8 >= rows) continue;
    u32 half[4];
#pragma unroll
    for (u32 i = 0; i < 8; i += 2) {
      if (i % 4 == 0) load_fragments(second + group * 1024 + (offset ^ i * 16), half);
      mma<kFp16, kFp8>(four, upper + i, lower + i, half + i % 4);
    }
  }
  fence_shared_for_tma();
#endif
}

// The same in E4M3, for several stages, which have both operands at the given offsets. It replaces the sums,
// since each slab has scales of its own. `meanwhile()` runs beside the MMAs.
template <u32 kSlabs, u32 kCount>
__forceinline__ void multiply_e4m3_slabs(float (&sums)[kSlabs][kCount], const u32* stages, u32 to_first,
                                         u32 to_second, u32 rows, auto meanwhile) {
#if __CUDA_ARCH__ == 900
  wgmma_begin();
#pragma unroll
  for (u32 i = 0; i < 8; i += 2) {
#pragma unroll
    for (u32 slab = 0; slab < kSlabs; ++slab) {
      wgmma_e4m3(sums[slab], WgmmaTile::descriptor_at(stages[slab] + to_first) + i,
                 WgmmaTile::descriptor_at(stages[slab] + to_second) + i, i != 0);
    }
  }
  wgmma_commit();
  meanwhile();
#pragma unroll
  for (auto& of_slab : sums) wgmma_wait(of_slab);
#else
  meanwhile();
#pragma unroll
  for (u32 slab = 0; slab < kSlabs; ++slab) {
#pragma unroll
    for (float& sum : sums[slab]) sum = 0;
    multiply_slab<true, false, 2 * kCount>(sums[slab], fragment_in(stages[slab] + to_first),
                                           stages[slab] + to_second, rows);
  }
#endif
}

}  // namespace ingot::kernels::gemm
