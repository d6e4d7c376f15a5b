// The router and the dispatch in one, for few tokens. A block must count all slots, so it routes all tokens.
#include "kernels/moe_routing/router.cuh"
#include "kernels/moe_routing/scatter.cuh"

namespace ingot::kernels::moe_routing {

struct RoutingShared : Shared {
  FewTokensRouter<kWarps> router;
};

INGOT_KERNEL(const __grid_constant__ RouteDispatchParams both, const LaunchState launch) {
  RoutingShared& shared = shared_memory<RoutingShared>();
  DispatchParams dispatch = both.dispatch;
  dispatch.ids = shared.router.ids;
  dispatch.wide_ids = false;
  prefetch_bias(both.router);
  scatter(dispatch, launch, shared, [&] { shared.router.choose_all(both.router, launch); });
}

}  // namespace ingot::kernels::moe_routing
