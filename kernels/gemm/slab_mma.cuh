// Multiplies each warp's 16 rows of weights, in registers, by 128 bytes of kRows tokens in shared memory,
// with the 128-byte swizzle. Four warps call it together. The sums are laid out as wgmma's.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/packed_mma.cuh"

namespace ingot::kernels::gemm {

// It adds to the sums, but for E4M3 it replaces them, since each slab has scales of its own. Only the first
// `rows` tokens count. Afterwards they may be overwritten.
template <bool kFp8, bool kFp16, u32 kRows>
__forceinline__ void multiply_slab(float (&sums)[kRows / 2], DecodedFragment weights, u32 tokens, u32 rows) {
  const auto& [upper, lower] = weights;
#if __CUDA_ARCH__ == 900
  const u64 descriptor = WgmmaTile::descriptor_at(tokens);
  if constexpr (!kFp8) pin(sums);
  pin(weights);
  wgmma_begin();
#pragma unroll
  for (u32 i = 0; i < 8; i += 2) {
    if constexpr (kFp8) {
      wgmma_e4m3(sums, uint4{upper[i], lower[i], upper[i + 1], lower[i + 1]}, descriptor + i, i != 0);
    } else {
      wgmma_16<kFp16>(sums, upper + i, lower + i, descriptor + i);
    }
  }
  wgmma_commit();
  wgmma_wait_until<0>();
  pin(sums);
#else
  const u32 offset = lane_index() % 8 * 128 + (lane_index() / 8 ^ lane_index() % 8) * 16;
#pragma unroll
  for (u32 group = 0; group < kRows / 8; ++group) {
    auto& four = reinterpret_cast<float(&)[4]>(sums[group * 4]);
    if constexpr (kFp8) four[0] = four[1] = four[2] = four[3] = 0;
    if (group * 8 >= rows) continue;
    u32 half[4];
#pragma unroll
    for (u32 i = 0; i < 8; i += 2) {
      if (i % 4 == 0) load_fragments(tokens + group * 1024 + (offset ^ i * 16), half);
      mma<kFp16, kFp8>(four, upper + i, lower + i, half + i % 4);
    }
  }
  fence_shared_for_tma();
#endif
}

}  // namespace ingot::kernels::gemm
