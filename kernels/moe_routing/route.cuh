// The router alone: a warp for each token.
#include "kernels/common/entry.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/moe_routing/router.cuh"

namespace ingot::kernels::moe_routing {

INGOT_KERNEL(const __grid_constant__ RouterParams p, const LaunchState launch) {
  constexpr u32 kWarps = INGOT_THREADS / 32;
  const u32 warp = warp_index();
  Router& router = shared_memory<Router[kWarps]>()[warp];
  prefetch_bias(p);
  join_stream_order(launch);
#pragma unroll 1
  for (u32 token = blockIdx.x * kWarps + warp; token < p.tokens; token += gridDim.x * kWarps) {
    const Choice choice = router.choose(p, token);
    if (!choice.valid && lane_index() == 0) count_invalid(launch, Cause::kRouterLogit);
    if (lane_index() >= p.top_k) continue;
    const u32 slot = token * p.top_k + lane_index();
    p.weights[slot] = choice.weight;
    if (p.wide_ids) {
      static_cast<i64*>(p.ids)[slot] = choice.expert;
    } else {
      static_cast<u32*>(p.ids)[slot] = choice.expert;
    }
  }
}

}  // namespace ingot::kernels::moe_routing
