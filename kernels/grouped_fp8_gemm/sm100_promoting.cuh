// Grouped FP8 GEMM on Blackwell with FP32 scales.
//
// Parameters: TILE_N (128), A_BOX_ROWS, A_TALL_ROWS (the tile's height), STAGES, SWIGLU, and RUN_ROWS: at
// every how many rows the expert may change, or 0 to go by the call's alignment.
#pragma once

#include "kernels/gemm/sm100/fp8_promoting.cuh"
#include "kernels/grouped_fp8_gemm/config.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

struct Config : CommonConfig {
  using Rows = gemm::GroupedRows<gemm::BySpans<RUN_ROWS>>;
  static constexpr u32 kTileM = A_TALL_ROWS;
  static constexpr u32 kTallBoxRows = A_TALL_ROWS;
};

using Mainloop = gemm::sm100::Promoting<Config>;
using Shared = Mainloop::Shared;
static_assert(INGOT_THREADS == Shared::kWarps * 32);

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  shared.init(p, warp);
  join_stream_order(launch);
  const u32 base = shared.allocate(warp);

  if (warp == Shared::kScheduler) {
    shared.schedule(p, launch);
  } else if (warp == Shared::kTmaProducer) {
    shared.load_operands(p);
  } else if (warp == Shared::kScaleFetcher) {
    Mainloop::fetch_scales(p, launch, shared);
  } else if (warp == Shared::kMmaIssuer) {
    Mainloop::multiply(p, shared, base);
  } else {
    shared.check_rows(p, warp);
    Mainloop::EpilogueWarp epilogue{p, shared, warp, base};
    gemm::for_each_tile(shared.queue,
                        [&](const gemm::Tile& tile, const u32* live) { epilogue.run(tile, live); });
  }
  Shared::deallocate(warp, base);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
