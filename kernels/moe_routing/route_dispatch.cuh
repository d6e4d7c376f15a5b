// The router and the dispatch in one, for few tokens. A block must count all slots, so it routes all tokens.
#include "kernels/moe_routing/router.cuh"
#include "kernels/moe_routing/scatter.cuh"

namespace ingot::kernels::moe_routing {

struct RoutingShared : Shared {
  u32 ids[kMostFusedTokens * kMostTopK];
  Router routers[kWarps];
};

INGOT_KERNEL(const __grid_constant__ RouteDispatchParams both, const LaunchState launch) {
  RoutingShared& shared = shared_memory<RoutingShared>();
  const RouterParams& p = both.router;
  DispatchParams dispatch = both.dispatch;
  dispatch.ids = shared.ids;
  dispatch.wide_ids = false;
  prefetch_bias(p);
  scatter(dispatch, launch, shared, [&] {
    const u32 warp = warp_index();
#pragma unroll 1
    for (u32 token = warp; token < p.tokens; token += kWarps) {
      const Choice choice = shared.routers[warp].choose(p, token);
      if (lane_index() >= p.top_k) continue;
      shared.ids[token * p.top_k + lane_index()] = choice.expert;
      if (blockIdx.x != 0) continue;
      p.weights[token * p.top_k + lane_index()] = choice.weight;
      if (!choice.valid && lane_index() == 0) count_invalid(launch, Cause::kRouterLogit);
    }
    __syncthreads();
  });
}

}  // namespace ingot::kernels::moe_routing
