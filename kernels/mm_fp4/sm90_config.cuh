// What the FP4 GEMM's Hopper programs take from the manifest.
#pragma once

#include "kernels/mm_fp4/rescaled_product.cuh"

namespace ingot::kernels::mm_fp4 {

struct MendingEpilogue : gemm::AlphaEpilogue {
  using AlphaEpilogue::AlphaEpilogue;

  static __forceinline__ void mend(const auto& p, u32 first_column, u32 first_token, u32 tokens) {
    mend_columns(p.a, p.b, p.d, p.sizes, first_column, first_token, tokens);
  }
};

struct CommonConfig {
  using Decoder = gemm::Fp4Decoder<MX, FP16>;
  using Epilogue = MendingEpilogue;
  static constexpr u32 kTileM = TILE_M;
  static constexpr u32 kTileN = TILE_N;
  static constexpr u32 kStages = STAGES;
};

}  // namespace ingot::kernels::mm_fp4
