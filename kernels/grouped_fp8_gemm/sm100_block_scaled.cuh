// Grouped FP8 GEMM on Blackwell with packed UE8M0 scales.
//
// Parameters:
//   SWAP        Swap-AB, for decode.
//   RUN_ROWS    At every how many rows the expert may change, or 0 to go by the call's alignment.
//   LEAD_TABLE  If not 0, the first expert ids of up to this many tiles are kept in shared memory.
#pragma once

#include "kernels/gemm/sm100/fp8_block_scaled.cuh"
#include "kernels/grouped_fp8_gemm/sm100_config.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

struct LeadTable {
  static __forceinline__ u32 at(const Params& p, u32 row);
};

#if SWAP
using Schedule = gemm::BySegments;
#elif INGOT_CLUSTER == 2
using Schedule = gemm::ByRuns;
#elif LEAD_TABLE
using Schedule = gemm::BySpans<RUN_ROWS, LeadTable>;
#else
using Schedule = gemm::BySpans<RUN_ROWS>;
#endif

template <u32 kStages>
using WithStages = gemm::sm100::BlockScaled<BlackwellConfig<kStages, Schedule, LEAD_TABLE == 0>, SWAP>;
using Mainloop = WithStages<most_stages<WithStages, (LEAD_TABLE + 1) * sizeof(u32)>()>;

struct Shared : Mainloop::Shared {
  u32 leaders[LEAD_TABLE + 1];
};

__forceinline__ u32 LeadTable::at(const Params& /*p*/, u32 row) {
  return shared_memory<Shared>().leaders[row / TILE_M];
}

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  run_kernel<Mainloop, Shared>(p, launch, [&]([[maybe_unused]] Shared& shared) {
    if constexpr (LEAD_TABLE != 0) {
      for (u32 tile = threadIdx.x; tile * TILE_M < p.m; tile += INGOT_THREADS)
        copy_word_async(&shared.leaders[tile], reinterpret_cast<const u32*>(p.labels) + tile * TILE_M);
      wait_async_copies();
      __syncthreads();
    }
  });
}

}  // namespace ingot::kernels::grouped_fp8_gemm
