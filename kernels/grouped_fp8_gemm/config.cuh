// What every program of the grouped GEMM takes from the manifest.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/gemm/epilogues/fp8.cuh"
#include "kernels/gemm/rows/grouped.cuh"
#include "kernels/grouped_fp8_gemm/params.h"

namespace ingot::kernels::grouped_fp8_gemm {

struct CommonConfig {
  using Params = grouped_fp8_gemm::Params;
#if SWIGLU
  using Epilogue = gemm::GatedEpilogue<gemm::AnyGating<(A_BOX_ROWS > 8)>>;
#else
  using Epilogue = gemm::Bf16Epilogue;
#endif
  static constexpr u32 kTileN = TILE_N;
  static constexpr u32 kBoxRows = A_BOX_ROWS;
  static constexpr u32 kStages = STAGES;
  static constexpr u32 kCluster = INGOT_CLUSTER;
};

}  // namespace ingot::kernels::grouped_fp8_gemm
