// FP4 GEMM on Hopper for a few tokens: one kernel, and no workspace.
//
// Parameters: MX, FP16 (of the MMA), FP4_TOKENS, TILE_M (8 or 16), TILE_N (32 or 64), STAGES.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/mm_fp4/old_kernels_gemm_sm90_decoding_mma.cuh"
#include "kernels/mm_fp4/old_kernels_mm_fp4_sm90_config.cuh"

namespace ingot::kernels::mm_fp4 {

struct Config : CommonConfig {
  using Params = FewRowsParams;
  static constexpr u32 kWarps = INGOT_THREADS / 32;
  static constexpr bool kQuantizedTokens = FP4_TOKENS;
};

using Mainloop = gemm::sm90::DecodingMma<Config>;

INGOT_KERNEL(const __grid_constant__ FewRowsParams p, const LaunchState launch) {
  join_stream_order(launch);
  const u32 tiles = ceil_div(p.sizes.n, 128U) * (128 / TILE_N);
#pragma unroll 1
  for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
#pragma unroll 1
    for (u32 token = blockIdx.y * TILE_M; token < p.sizes.m; token += gridDim.y * TILE_M)
      Mainloop::run_tile(p, shared_memory<Mainloop::Shared>(), tile, token);
  }
}

}  // namespace ingot::kernels::mm_fp4
