// Multiplies a decoded chunk of weights by up to kTileM tokens, on either kind of tensor-core instruction.
//
// Swap-AB: the weights are the MMA's M, from registers, and the tokens its N. A chunk of tokens lies in
// shared memory as rows of 128 bytes with the 128-byte swizzle. Only as many MMAs run as the tile's rows
// need.
#pragma once

#include "kernels/common/mma.cuh"
#include "kernels/common/wgmma_rs.cuh"
#include "kernels/gemm/weights/packed_decoder.cuh"

namespace ingot::kernels::gemm {

// By fragment, and then as wgmma's accumulators: four for each eight tokens.
template <u32 kTileM>
using PanelSums = float[2][kTileM / 2];

// mma.sync, which every target has. Each warp works alone.
template <bool kFp16, u32 kMostRows>
struct WarpMma {
  static constexpr u32 kTileM = kMostRows;
  static constexpr u32 kTeamWarps = 1;

  static __forceinline__ void multiply(PanelSums<kTileM>& sums, const DecodedChunk& weights, u32 tokens,
                                       u32 rows) {
#pragma unroll
    for (u32 first = 0; first < kTileM; first += 8) {
      if (first != 0 && first >= rows) break;
      // A tile may have room for fewer than eight.
      const u32 row = min(first + lane_index() % 8, rows - 1);
      u32 halves[2][4];
#pragma unroll
      for (u32 i = 0; i < 2; ++i)
        load_fragments(tokens + row * 128 + ((i * 4 + lane_index() / 8) ^ row % 8) * 16, halves[i]);
#pragma unroll
      for (u32 i = 0; i < 8; ++i) {
        const u32 pair = i / 2 * 2;
        const auto& [upper, lower] = weights.pairs[i % 2];
        mma<kFp16>(reinterpret_cast<float(&)[4]>(sums[i % 2][first / 2]), upper + pair, lower + pair,
                   halves[pair / 4] + pair % 4);
      }
    }
  }
};

// Hopper's wgmma. A warpgroup waits for its MMAs, and the other one decodes meanwhile.
template <bool kFp16>
struct WarpgroupMma {
  static constexpr u32 kTileM = 128;
  static constexpr u32 kTeamWarps = 4;

  static __forceinline__ void multiply(PanelSums<kTileM>& sums, const DecodedChunk& weights, u32 tokens,
                                       u32 rows) {
    const u64 descriptor = WgmmaTile::descriptor_at(tokens);
    if (rows > 96) return multiply<128>(sums, weights, descriptor);
    if (rows > 64) return multiply<96>(sums, weights, descriptor);
    if (rows > 32) return multiply<64>(sums, weights, descriptor);
    multiply<32>(sums, weights, descriptor);
  }

 private:
  template <u32 kRows>
  static __forceinline__ void multiply(PanelSums<kTileM>& sums, const DecodedChunk& weights, u64 descriptor) {
    const auto of = [&](u32 fragment) -> auto& {
      return reinterpret_cast<float(&)[kRows / 2]>(sums[fragment]);
    };
    pin(of(0));
    pin(of(1));
    wgmma_begin();
#pragma unroll
    for (u32 i = 0; i < 8; ++i) {
      const u32 pair = i / 2 * 2;
      const auto& [upper, lower] = weights.pairs[i % 2];
      wgmma_16<kFp16>(of(i % 2), upper + pair, lower + pair, descriptor + pair);
    }
    wgmma_commit();
    wgmma_wait_until<0>();
    pin(of(0));
    pin(of(1));
  }
};

}  // namespace ingot::kernels::gemm
