// The router alone: a warp for each token.
#include "kernels/common/entry.cuh"
#include "kernels/moe_routing/router.cuh"

namespace ingot::kernels::moe_routing {

INGOT_KERNEL(const __grid_constant__ RouterParams p, const LaunchState launch) {
  constexpr u32 kWarps = INGOT_THREADS / 32;
  const u32 warp = warp_index();
  Router& router = shared_memory<Router[kWarps]>()[warp];
  prefetch_bias(p);
  join_stream_order(launch);
#pragma unroll 1
  for (u32 token = blockIdx.x * kWarps + warp; token < p.tokens; token += gridDim.x * kWarps)
    store_choice(p, launch, token, router.choose(p, token));
}

}  // namespace ingot::kernels::moe_routing
