// The dispatch of slots whose experts are given.
#include "kernels/moe_routing/scatter.cuh"

namespace ingot::kernels::moe_routing {

INGOT_KERNEL(const __grid_constant__ DispatchParams p, const LaunchState launch) {
  scatter(p, launch, shared_memory<Shared>(), [] {});
}

}  // namespace ingot::kernels::moe_routing
