// Grouped FP8 GEMM on Hopper for many rows per expert (prefill and dense).
//
// Parameters: TILE_N (128), A_BOX_ROWS, STAGES, SWIGLU, TMA_STORE (without SWIGLU).
#pragma once

#include "kernels/gemm/sm90/fp8_cooperative.cuh"
#include "kernels/grouped_fp8_gemm/config.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

struct Config : CommonConfig {
  using Rows = gemm::GroupedRows<gemm::ByRuns>;
  static constexpr u32 kTileM = 192;
};

using Mainloop = gemm::sm90::Cooperative<Config>;
static_assert(INGOT_THREADS == Mainloop::Shared::kWarps * 32);

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  auto& pipeline = shared_memory<Mainloop::Shared>();
  const u32 warp = warp_index();
  pipeline.init(p, warp);
  join_stream_order(launch);
  if (warp >= Mainloop::kConsumers) {
    shrink_registers<56>();
    pipeline.produce(p, launch, warp);
  } else {
    grow_registers<152>();
    pipeline.check_rows(p, warp);
    Mainloop mainloop{p, pipeline, warp};
    gemm::for_each_tile(pipeline.queue,
                        [&](const gemm::Tile& tile, const u32* live) { mainloop.run(tile, live); });
    mainloop.finish();
  }
}

}  // namespace ingot::kernels::grouped_fp8_gemm
