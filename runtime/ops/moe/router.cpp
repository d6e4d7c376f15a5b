#include "runtime/ops/moe/router.h"

#include <cmath>

namespace ingot::ops::moe {

static_assert(static_cast<kernels::moe_routing::Scoring>(Scoring::sqrt_softplus) ==
              kernels::moe_routing::Scoring::kSqrtSoftplus);

FeatureValues features_of(const MoeRouteArgs& args) {
  FeatureValues values = features_from(Job::route, args.tokens, 0, args.top_k);
  values[kHidden] = kUnknown;
  return values;
}

void check_router(const MoeRouteArgs& args) {
  const MoeRouter& router = args.router;
  if (router.scoring == Scoring::none) refuse("scoring", "must be softmax, sigmoid or sqrt_softplus");
  if (args.experts > kernels::moe_routing::kMostRouted)
    refuse("logits", "must have at most {} experts, not {}", kernels::moe_routing::kMostRouted, args.experts);
  if (!std::isfinite(router.scaling_factor))
    refuse("scaling_factor", "must be finite, not {}", router.scaling_factor);
  std::int64_t open = args.experts;
  if (router.groups > 1) {
    if (args.experts % router.groups != 0 || args.experts == router.groups)
      refuse("groups", "must divide the {} experts into groups of two or more, which {} does not",
             args.experts, router.groups);
    open = args.experts / router.groups * router.top_groups;
  }
  check_range("top_groups", router.top_groups, router.groups > 1 ? 1 : 0, router.groups);
  if (args.top_k > open)
    refuse("top_k", "must be at most the {} experts that may be chosen, not {}", open, args.top_k);
}

RouteCall::RouteCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls)
    : DeclaredCall(args) {
  Shape shape(engine, kDefinition, features_of(args), launch);
  check_router(args);
  check(args_, nulls);
  if (args.tokens == 0) return;
  route(shape);
  use_blocks(blocks_for(args.tokens * 32), launch);
}

void RouteCall::bind(const Args& args, RouterParams& params) {
  const MoeRouter& router = args.router;
  params = {
      .logits = static_cast<const u8*>(router.logits),
      .bias = static_cast<const u8*>(router.score_bias),
      .ids = args.topk_ids,
      .weights = args.topk_weights,
      .logit_row_bytes = static_cast<u64>(router.logit_row_stride * bytes_of(number_of(router.logit_type))),
      .tokens = static_cast<u32>(args.tokens),
      .experts = static_cast<u32>(args.experts),
      .top_k = static_cast<u32>(args.top_k),
      .groups = static_cast<u32>(router.groups),
      .top_groups = static_cast<u32>(router.groups > 1 ? router.top_groups : 1),
      .logit_type = static_cast<kernels::Element>(router.logit_type),
      .bias_type = static_cast<kernels::Element>(router.score_bias_type),
      .scoring = static_cast<kernels::moe_routing::Scoring>(router.scoring),
      .scaling_factor = router.scaling_factor,
      .renormalize = router.renormalize,
      .wide_ids = args.id_type == ExpertIdType::int64};
}

}  // namespace ingot::ops::moe

namespace ingot {

void moe_route(Runtime& runtime, const MoeRouteArgs& args, const Launch& launch) {
  ops::run<ops::moe::RouteCall>(runtime, args, launch);
}

}  // namespace ingot
