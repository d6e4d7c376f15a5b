// FP4 GEMM on Blackwell for many tokens.
//
// Parameters: MX, TILE_M (128, for each block of a pair), TILE_N (256), STAGES.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/gemm/rows/dense.cuh"
#include "kernels/gemm/sm100/fp4_pair.cuh"
#include "kernels/mm_fp4/sm100_config.cuh"

namespace ingot::kernels::mm_fp4 {

struct Config : CommonConfig {
  using Rows = gemm::DataParallel<CommonConfig>;
};

using Mainloop = gemm::sm100::Fp4Pair<Config>;
using Pipeline = Mainloop::Pipeline;
static_assert(INGOT_THREADS == Pipeline::kWarps * 32);

INGOT_KERNEL(const __grid_constant__ BlockScaledParams p, const LaunchState launch) {
  auto& shared = shared_memory<Mainloop::Shared>();
  Pipeline& pipeline = shared.pipeline;
  const u32 warp = warp_index();
  pipeline.init(p, warp);
  join_stream_order(launch);
  const u32 base = pipeline.allocate(warp);
  if (warp == Pipeline::kTmaProducer) {
    Mainloop::load_tiles(p, shared);
  } else if (warp == Pipeline::kMmaIssuer) {
    Pipeline::Multiplier mma{p.sizes, shared.first_stage(), {pipeline.accumulators}, base};
    Config::Rows::for_each_tile(
        p.sizes, [&](u32, u32) { mma.multiply(Mainloop::first_column_of(mma.accumulator), 0, p.sizes.k); });
  } else {
    Mainloop::EpilogueWarp epilogue{p, shared, warp, base};
    Config::Rows::for_each_tile(p.sizes, [&](u32 token, u32 column) { epilogue.run(token, column); });
  }
  Pipeline::deallocate(warp, base);
}

}  // namespace ingot::kernels::mm_fp4
