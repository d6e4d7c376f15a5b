// The grouped GEMM of the dequantised operands in float64. It shares no code with the programs.
#pragma once

#include "kernels/common/entry.cuh"
#include "tools/bench/kernels/params.h"

namespace ingot::kernels::bench {

// E4M3's fields, placed in FP32's, give the value over 2^120.
__forceinline__ float decode_e4m3(u32 code) {
  return __uint_as_float((code & 0x80) << 24 | (code & 0x7F) << 20) * 0x1p120F;
}

// Of K block `block` of one of an array's `rows`.
__forceinline__ double scale_at(const ReferenceParams& p, const u32* words, u64 rows, u64 row, u32 block) {
  const u64 word = p.packed_scales ? block / 4 : block;
  const u32 bits = words[p.mn_major_scales ? word * rows + row
                                           : row * ceil_div(p.k, p.packed_scales ? 512U : 128U) + word];
  return __uint_as_float(p.packed_scales ? (bits >> block % 4 * 8 & 0xFF) << 23 : bits);
}

// For those of the block's rows that are the expert's.
__forceinline__ void multiply(const ReferenceParams& p, u32 first_row, u32 n_block, i32 expert) {
  constexpr u32 kStep = 32;
  static_assert(INGOT_THREADS == 256);
  __shared__ double a[kReferenceRows][kStep + 1];
  __shared__ double b[kReferenceColumns][kStep + 1];

  const u32 n_blocks = ceil_div(p.n, kReferenceColumns);
  const u32* const b_scales =
      p.b_scales + u64(expert) * n_blocks * ceil_div(p.k, p.packed_scales ? 512U : 128U);
  const u32 lane = threadIdx.x % 32;
  const u32 warp = threadIdx.x / 32;

  double sums[4][4] = {};
  double squares[4][4] = {};
  for (u32 first_k = 0; first_k < p.k; first_k += kStep) {
    const u32 k = first_k + lane;
    const u32 q = first_k / 128;
    for (u32 i = warp; i < kReferenceRows; i += 8) {
      const u64 row = first_row + i;
      a[i][lane] = row < p.m && k < p.k
                       ? double{decode_e4m3(p.a[row * p.k + k])} * scale_at(p, p.a_scales, p.m, row, q)
                       : 0;
    }
    const double b_scale = scale_at(p, b_scales, n_blocks, n_block, q);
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
    if (row < p.m && column < p.n && p.labels[row] == expert) {
      p.expected[row * p.n + column] = {static_cast<float>(sums[e / 4][e % 4]),
                                        sqrtf(static_cast<float>(squares[e / 4][e % 4]))};
    }
  }
}

INGOT_KERNEL(const ReferenceParams p) {
  const u32 n_blocks = ceil_div(p.n, kReferenceColumns);
  const u32 first_row = blockIdx.x / n_blocks * kReferenceRows;
  for (u32 row = first_row; row < min(first_row + kReferenceRows, p.m); ++row) {
    const i32 expert = p.labels[row];
    if (expert >= 0 && (row == first_row || expert != p.labels[row - 1]))
      multiply(p, first_row, blockIdx.x % n_blocks, expert);
  }
}

}  // namespace ingot::kernels::bench
