// FP4 GEMM on Hopper for some tens of FP4 tokens: one kernel, and no workspace.
//
// Parameters: MX, FP16 (of the MMA), TILE_M (32 or 64), TILE_N (128), STAGES.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/gemm/sm90/decoding_cluster.cuh"
#include "kernels/mm_fp4/sm90_config.cuh"

namespace ingot::kernels::mm_fp4 {

struct Config : CommonConfig {
  using Params = SomeRowsParams;
};

using Mainloop = gemm::sm90::DecodingCluster<Config>;
// This one and the next.
constexpr u32 kLoadingWarp = 12;
static_assert(INGOT_THREADS == (kLoadingWarp + 2) * 32);

INGOT_KERNEL(const __grid_constant__ SomeRowsParams p, const LaunchState launch) {
  auto& shared = shared_memory<Mainloop::Shared>();
  const u32 warp = warp_index();
  if (warp == kLoadingWarp) shared.init();
  if (warp == kLoadingWarp + 1 && elect_one()) {
    prefetch_tensor_map(p.weights.values);
    prefetch_tensor_map(p.tokens.values);
  }
  Mainloop mainloop{p, shared};
  mainloop.prefetch();
  __syncthreads();
  // No block sends sums before all have set up their barriers, but the first loads need not wait for that.
  // Without a cluster the wait is a barrier of the whole block, which the loading warps would never reach.
  const bool clustered = mainloop.blocks > 1;
  if (clustered) asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  join_stream_order(launch);
  if (warp >= kLoadingWarp) mainloop.load(warp == kLoadingWarp);
  if (clustered) asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  if (warp < Mainloop::kConsumers / 32) {
    mainloop.multiply(warp / 4);
  } else if (warp < kLoadingWarp) {
    mainloop.decode_tokens();
  }
}

}  // namespace ingot::kernels::mm_fp4
