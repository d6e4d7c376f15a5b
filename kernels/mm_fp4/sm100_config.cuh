// What the FP4 GEMM's Blackwell programs take from the manifest.
#pragma once

#include "kernels/gemm/epilogues/alpha.cuh"
#include "kernels/gemm/weights/fp4_blocks.cuh"
#include "kernels/mm_fp4/sm100_params.h"

namespace ingot::kernels::mm_fp4 {

struct CommonConfig {
  using Params = BlockScaledParams;
  using Format = gemm::Fp4Blocks<MX>;
  using Epilogue = gemm::AlphaEpilogue;
  static constexpr u32 kTileM = TILE_M;
  static constexpr u32 kTileN = TILE_N;
  static constexpr u32 kStages = STAGES;
  static constexpr u32 kCluster = INGOT_CLUSTER;
  static constexpr u32 kSharedBytes = INGOT_SHARED_BYTES;
};

}  // namespace ingot::kernels::mm_fp4
