// The grouped GEMM of the dequantised operands in float64. It shares no code with the programs.
#pragma once

#include "kernels/common/entry.cuh"
#include "tools/bench/kernels/params.h"

namespace ingot::kernels::bench {

// E4M3's fields, placed in FP32's, give the value over 2^120.
__forceinline__ float decode_e4m3(u32 code) {
  return __uint_as_float((code & 0x80) << 24 | (code & 0x7F) << 20) * 0x1p120F;
}

INGOT_KERNEL(const ReferenceParams p) {
  constexpr u32 kStep = 32;
  static_assert(INGOT_THREADS == 256);
  __shared__ double a[kReferenceRows][kStep + 1];
  __shared__ double b[kReferenceColumns][kStep + 1];

  const u32 n_blocks = ceil_div(p.n, kReferenceColumns);
  const u32 k_blocks = ceil_div(p.k, 128U);
  const u32 first_row = blockIdx.x / n_blocks * kReferenceRows;
  const u32 n_block = blockIdx.x % n_blocks;
  const i32 expert = p.labels[first_row];
  if (expert < 0) return;
  const u32 lane = threadIdx.x % 32;
  const u32 warp = threadIdx.x / 32;

  double sums[4][4] = {};
  double squares[4][4] = {};
  for (u32 first_k = 0; first_k < p.k; first_k += kStep) {
    const u32 k = first_k + lane;
    const u64 q = first_k / 128;
    for (u32 i = warp; i < kReferenceRows; i += 8) {
      const u64 row = first_row + i;
      a[i][lane] = row < p.m && k < p.k
                       ? double{decode_e4m3(p.a[row * p.k + k])} *
                             p.a_scales[p.mn_major_scales ? q * p.m + row : row * k_blocks + q]
                       : 0;
    }
    const double b_scale = p.b_scales[u64(expert) * n_blocks * k_blocks +
                                      (p.mn_major_scales ? q * n_blocks + n_block : n_block * k_blocks + q)];
    for (u32 j = warp; j < kReferenceColumns; j += 8) {
      const u64 column = n_block * kReferenceColumns + j;
      b[j][lane] =
          column < p.n && k < p.k ? decode_e4m3(p.b[(u64(expert) * p.n + column) * p.k + k]) * b_scale : 0;
    }
    __syncthreads();
#pragma unroll 4
    for (u32 x = 0; x < kStep; ++x) {
#pragma unroll
      for (u32 e = 0; e < 16; ++e) {
        const double product = a[warp * 4 + e / 4][x] * b[e % 4 * 32 + lane][x];
        sums[e / 4][e % 4] += product;
        squares[e / 4][e % 4] += product * product;
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (u32 e = 0; e < 16; ++e) {
    const u64 row = first_row + warp * 4 + e / 4;
    const u32 column = n_block * kReferenceColumns + e % 4 * 32 + lane;
    if (row < p.m && column < p.n) {
      p.expected[row * p.n + column] = {static_cast<float>(sums[e / 4][e % 4]),
                                        sqrtf(static_cast<float>(squares[e / 4][e % 4]))};
    }
  }
}

}  // namespace ingot::kernels::bench
