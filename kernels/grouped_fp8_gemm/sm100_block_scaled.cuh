// Grouped FP8 GEMM on Blackwell with packed UE8M0 scales.
//
// Parameters, beside those of sm100_promoting.cuh:
//   SWAP        Swap-AB, for decode.
//   LEAD_TABLE  If not 0, the first expert ids of up to this many tiles are kept in shared memory.
#pragma once

#include "kernels/gemm/sm100/fp8_block_scaled.cuh"
#include "kernels/grouped_fp8_gemm/config.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

struct LeadTable {
  static __forceinline__ u32 at(const Params& p, u32 row);
};

#if SWAP
using Schedule = gemm::BySegments;
#elif LEAD_TABLE
using Schedule = gemm::BySpans<RUN_ROWS, LeadTable>;
#else
using Schedule = gemm::BySpans<RUN_ROWS>;
#endif

struct Config : CommonConfig {
  using Rows = gemm::GroupedRows<Schedule, LEAD_TABLE == 0>;
  static constexpr u32 kTileM = A_TALL_ROWS;
  static constexpr u32 kTallBoxRows = A_TALL_ROWS;
};

using Mainloop = gemm::sm100::BlockScaled<Config, SWAP>;

struct Shared : Mainloop::Shared {
  u32 leaders[LEAD_TABLE + 1];
};
static_assert(INGOT_THREADS == Shared::kWarps * 32);

__forceinline__ u32 LeadTable::at(const Params& /*p*/, u32 row) {
  return shared_memory<Shared>().leaders[row / Config::kTileM];
}

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  shared.init(p, warp);
  join_stream_order(launch);
  const u32 base = shared.allocate(warp);
  if constexpr (LEAD_TABLE != 0) {
    for (u32 tile = threadIdx.x; tile * Config::kTileM < p.m; tile += INGOT_THREADS) {
      copy_word_async(&shared.leaders[tile], reinterpret_cast<const u32*>(p.labels) + tile * Config::kTileM);
    }
    wait_async_copies();
    __syncthreads();
  }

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
