// Persistent tile schedulers for a dense GEMM. They need no queue: each warp works out its block's tiles.
#pragma once

#include "kernels/gemm/fp4_operands.h"

namespace ingot::kernels::gemm {

struct Origin {
  u32 down;    // along the tokens
  u32 across;  // along the weights
};

// Rasterisation of `down` by `across` tiles, each kHeight by kWidth. They go along the weights in bands of
// tokens, so that those at work at one time share both operands in L2.
template <u32 kHeight = 1, u32 kWidth = 1>
__forceinline__ Origin rasterize(u32 tile, u32 down, u32 across) {
  constexpr u32 kBand = 8;
  const u32 top = tile / (kBand * across) * kBand;
  const u32 height = min(down - top, kBand);
  const u32 in_band = tile - top * across;
  return {(top + in_band % height) * kHeight, in_band / height * kWidth};
}

// Whole tiles. The blocks of a cluster take the same columns of neighbouring tokens, so a block's may lie
// past the last token.
template <class C>
struct DataParallel {
  // Runs `body(first_token, first_column)`.
  template <class Body>
  static __forceinline__ void for_each_tile(const Sizes& sizes, Body body) {
    const u32 down = ceil_div(sizes.m, C::kCluster * C::kTileM);
    const u32 across = ceil_div(sizes.n, C::kTileN);
#pragma unroll 1
    for (u32 item = blockIdx.x / C::kCluster; item < down * across; item += gridDim.x / C::kCluster) {
      const Origin origin = rasterize(item, down, across);
      body((origin.down * C::kCluster + blockIdx.x % C::kCluster) * C::kTileM, origin.across * C::kTileN);
    }
  }
};

// Split-K: this block's part in the tiles of its team of 2^p.split_bits blocks. A tile has p.weight_rows
// columns.
template <class C>
struct SplitK {
  const typename C::Params& p;
  u32 splits = 1U << p.split_bits;
  u32 split = blockIdx.x & (splits - 1);
  u32 first_k = start_of(split);
  u32 end_k = start_of(split + 1);
  u32 team = blockIdx.x >> p.split_bits;
  u32 token_tiles = ceil_div(p.sizes.m, C::kTileM);
  u32 tiles = token_tiles * ceil_div(p.sizes.n, p.weight_rows);

  __forceinline__ u32 start_of(u32 part) const {
    return (part * ceil_div(p.sizes.k, kStageK) >> p.split_bits) * kStageK;
  }

  // Runs `body(first_token, first_column)`. Teams that need the same weights work at the same time.
  template <class Body>
  __forceinline__ void for_each_tile(Body body) const {
#pragma unroll 1
    for (u32 tile = team; tile < tiles; tile += gridDim.x >> p.split_bits) {
      body(tile % token_tiles * C::kTileM, tile / token_tiles * p.weight_rows);
    }
  }
};

}  // namespace ingot::kernels::gemm
