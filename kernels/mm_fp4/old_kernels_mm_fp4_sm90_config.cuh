// What the FP4 GEMM's Hopper programs take from the manifest.
#pragma once

#include "kernels/mm_fp4/old_kernels_mm_fp4_rescaled_product.cuh"

namespace ingot::kernels::mm_fp4 {

struct CommonConfig {
  using Decoder = gemm::Fp4Decoder<MX, FP16>;
  using Epilogue = MendingEpilogue;
  static constexpr u32 kTileM = TILE_M;
  static constexpr u32 kTileN = TILE_N;
  static constexpr u32 kStages = STAGES;
};

}  // namespace ingot::kernels::mm_fp4
