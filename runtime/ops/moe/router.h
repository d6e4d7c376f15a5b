// The plan of the router, which chooses each token's experts from its logits.
#pragma once

#include "runtime/ops/moe/routing.h"

namespace ingot::ops::moe {

using kernels::moe_routing::RouterParams;

FeatureValues features_of(const MoeRouteArgs& args);

// Of the router's settings, against its sizes. Throws Error(invalid_argument).
void check_router(const MoeRouteArgs& args);

struct RouteCall : DeclaredCall<RouteCall, MoeRouteArgs, RouterParams> {
  RouteCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused);
  static void bind(const Args& args, RouterParams& params);
};

}  // namespace ingot::ops::moe
