// The slow product of FP16 tokens and MXFP4 weights, for scales that take a weight out of FP16's range. It
// multiplies the codes alone, and scales each block's sum in FP32.
//
// The decoder makes such a weight infinite or NaN, so no result in its column is finite. That is how the fast
// product leaves word, through any split of K and through a library.
#pragma once

#include "kernels/common/mma.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/mm_fp4/old_kernels_gemm_epilogues_alpha.cuh"
#include "kernels/mm_fp4/params.h"

namespace ingot::kernels::mm_fp4 {

__forceinline__ bool holds_finite(const Output& d, u32 token, u32 column) {
  const u32 exponent = d.fp16 ? 0x7C00 : 0x7F80;
  return (*gemm::element_at(d, token, column) & exponent) != exponent;
}

// Of 16 tokens by 8 columns, as mma() lays them out. Those past the end repeat the last.
__forceinline__ void rescaled_sums(float (&sums)[4], const Operand& a, const Operand& b, const Sizes& sizes,
                                   u32 first_token, u32 first_column) {
  constexpr u32 kOnes = 0x3C003C00;
  const u32 lane = lane_index();
  const auto token_row = [&](u32 token) {
    return reinterpret_cast<const uint4*>(a.data + min(first_token + token, sizes.m - 1) * a.row_bytes) +
           lane % 4;
  };
  const auto weight_row = [&](u32 column) { return min(first_column + column, sizes.n - 1); };
  const uint4* const tokens[] = {token_row(lane / 4), token_row(lane / 4 + 8)};
  const u32* const codes =
      reinterpret_cast<const u32*>(b.data + weight_row(lane / 4) * b.row_bytes) + lane % 4;
  const u8* const scales[] = {b.scales + b.map.row_start(weight_row(lane % 4 * 2)),
                              b.scales + b.map.row_start(weight_row(lane % 4 * 2 + 1))};
#pragma unroll 4
  for (u32 block = 0; block < b.map.columns; ++block) {
    const u32 piece = block * 4;
    const gemm::Pairs upper = gemm::pairs_from_row_order(tokens[0][piece]);
    const gemm::Pairs lower = gemm::pairs_from_row_order(tokens[1][piece]);
    const gemm::Pairs weights = gemm::Fp4Decoder<true, true>::decode(codes[piece], kOnes, 0);
    float parts[4] = {};
    mma<true>(parts, upper.of, lower.of, weights.of);
    mma<true>(parts, upper.of + 2, lower.of + 2, weights.of + 2);
#pragma unroll
    for (u32 i = 0; i < 4; ++i)
      sums[i] = fmaf(parts[i], from_ue8m0(scales[i % 2][b.map.offset(0, block)]), sums[i]);
  }
}

// A warp mends 8 columns of up to that many tokens, if the first token's results are not all finite. Finite
// results stay, so that none depends on its neighbours.
__forceinline__ void mend_columns(const Operand& a, const Operand& b, const Output& d, const Sizes& sizes,
                                  u32 first_column, u32 first_token, u32 tokens) {
  const u32 lane = lane_index();
  const u32 own = first_column + lane % 8;
  if (ballot(own < sizes.n && !holds_finite(d, first_token, own)) == 0) return;
  const gemm::AlphaEpilogue finish(d, 1);
  const u32 end_token = min(first_token + tokens, sizes.m);
#pragma unroll 1
  for (u32 first = first_token; first < end_token; first += 16) {
    float sums[4] = {};
    rescaled_sums(sums, a, b, sizes, first, first_column);
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const u32 token = first + i / 2 * 8 + lane / 4;
      const u32 column = first_column + lane % 4 * 2 + i % 2;
      if (token < end_token && column < sizes.n && !holds_finite(d, token, column))
        *gemm::element_at(d, token, column) = static_cast<u16>(finish.pair(sums[i], 0));
    }
    __syncwarp();
  }
}

struct MendingEpilogue : gemm::AlphaEpilogue {
  using AlphaEpilogue::AlphaEpilogue;

  static __forceinline__ void mend(const auto& p, u32 first_column, u32 first_token, u32 tokens) {
    mend_columns(p.a, p.b, p.d, p.sizes, first_column, first_token, tokens);
  }
};

}  // namespace ingot::kernels::mm_fp4
