// Grouped FP8 GEMM on Hopper for few rows per expert (decode).
//
// Parameters: TILE_N (64 for each consumer warpgroup), A_BOX_ROWS, A_TALL_ROWS, STAGES, SWIGLU.
#pragma once

#include "kernels/gemm/sm90/fp8_swap_ab.cuh"
#include "kernels/grouped_fp8_gemm/config.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

struct Config : CommonConfig {
  using Rows = gemm::GroupedRows<gemm::BySegments>;
  static constexpr u32 kTileM = 128;
  static constexpr u32 kTallBoxRows = A_TALL_ROWS;
};

using Mainloop = gemm::sm90::SwapAb<Config>;
static_assert(INGOT_THREADS == Mainloop::Shared::kWarps * 32);

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  auto& pipeline = shared_memory<Mainloop::Shared>();
  const u32 warp = warp_index();
  pipeline.init(p, warp);
  join_stream_order(launch);
  if (warp >= Mainloop::kConsumers) {
    pipeline.produce(p, launch, warp);
  } else {
    pipeline.check_rows(p, warp);
    Mainloop mainloop{p, pipeline, warp};
    gemm::for_each_tile(pipeline.queue,
                        [&](const gemm::Tile& tile, const u32* live) { mainloop.run(tile, live); });
    mainloop.finish();
  }
}

}  // namespace ingot::kernels::grouped_fp8_gemm
