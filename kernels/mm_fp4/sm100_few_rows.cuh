// FP4 GEMM on Blackwell for few tokens.
//
// Parameters: MX, TILE_M (128), TILE_N (128), STAGES.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/gemm/rows/dense.cuh"
#include "kernels/gemm/sm100/fp4_swap_ab.cuh"
#include "kernels/mm_fp4/sm100_config.cuh"

namespace ingot::kernels::mm_fp4 {

struct Config : CommonConfig {
  using Rows = gemm::SplitK<CommonConfig>;
};

using Mainloop = gemm::sm100::Fp4SwapAb<Config>;
using Pipeline = Mainloop::Pipeline;
static_assert(INGOT_THREADS == Pipeline::kWarps * 32);

INGOT_KERNEL(const __grid_constant__ BlockScaledParams p, const LaunchState launch) {
  auto& shared = shared_memory<Mainloop::Shared>();
  Pipeline& pipeline = shared.pipeline;
  const u32 warp = warp_index();
  const Config::Rows share{p};
  if (warp == 0) shared.init_exchange();
  if (warp == Pipeline::kTmaProducer && elect_one()) Mainloop::prefetch_first_weights(p, share);
  pipeline.init(p, warp);
  join_stream_order(launch);
  const u32 base = pipeline.allocate(warp);
  if (warp == Pipeline::kTmaProducer) {
    Mainloop::load_tiles(p, shared, share);
  } else if (warp == Pipeline::kMmaIssuer) {
    Pipeline::Multiplier mma{p.sizes, shared.first_stage(p), {pipeline.accumulators}, base};
    share.for_each_tile([&](u32, u32 column) {
      mma.multiply(mma.accumulator.index() * TILE_M, share.first_k, share.end_k, column % kPanelRows);
    });
  } else {
    Mainloop::EpilogueWarp epilogue{p, shared, share, warp, base};
    share.for_each_tile([&](u32 token, u32 column) { epilogue.run(token, column); });
  }
  Pipeline::deallocate(warp, base);
}

}  // namespace ingot::kernels::mm_fp4
