// moe_layer as its route table sees it: a call's features, and those of its program's steps.
#pragma once

#include "ingot/moe_block.h"
#include "runtime/engine/engine.h"
#include "runtime/ops/moe/router.h"
#include "runtime/ops/moe/routing.h"

namespace ingot::ops::moe_layer {

extern const OperatorDefinition kDefinition;

// In the order of the manifest.
enum FeatureIndex : std::size_t {
  kTokens = Features::kFirstOfCall,
  kExperts,
  kTopK,
  kHidden,
  kIntermediate,
  kWeights,
  kActivation,
  kScales,
  kAlignment,
  kBatchInvariant,
  kRouter,
  kType,
  kSharedIntermediate,
  kPacked,
  kQuantized,
  kValidRows,
  kRowsPerExpert,
  kSlots,
  kInputBytes,
};

// As the call gives them.
FeatureValues features_of(const MoeLayerArgs& args);
FeatureValues features_of(const MoeBlockArgs& args);

// A call with those features, and with no operands.
MoeLayerArgs arguments_of(const FeatureValues& completed);
MoeBlockArgs block_arguments_of(const FeatureValues& completed);

bool has_router(const auto& args) { return args.router.scoring != Scoring::none; }

// Whether a program is the two launches of the decode kernel.
bool decodes(const Program& program);

// Where any other has the router.
enum class Routing { none, apart, in_sort };
Routing routing_of(const Program& program, const FeatureValues& completed);

// Whether a program for weights that are not packed leaves each token one row, which the first product
// gathers.
bool gathers(const Program& program);

MoeRouteArgs route_of(const auto& args, std::int64_t experts) {
  return {.tokens = args.tokens,
          .experts = args.global_experts != 0 ? args.global_experts : experts,
          .top_k = args.top_k,
          .router = args.router};
}

// The router's call, if the layer has one. It writes to `ids` and `weights`, which then stand for the
// caller's.
void bind_router(auto& args, std::int64_t experts, void* ids, float* weights,
                 kernels::moe_routing::RouterParams& params) {
  if (!has_router(args)) return;
  MoeRouteArgs route = route_of(args, experts);
  args.topk_ids = route.topk_ids = ids;
  args.topk_weights = route.topk_weights = weights;
  args.id_type = route.id_type;
  moe::RouteCall::bind(route, params);
}

// The steps of a program for weights that are not packed, but for their pointers.
struct StepArguments {
  // Throws Error(invalid_argument) if the rows cannot be counted.
  explicit StepArguments(const MoeLayerArgs& args);

  MoeRouteArgs route;
  MoeDispatchArgs dispatch;
  GroupedFp8GemmArgs gate_up;
  GroupedFp8GemmArgs down;
  MoeCombineArgs combine;
};

// Those of a program for packed weights, after any router.
struct PackedSteps {
  PackedSteps(const Program& program, const FeatureValues& completed);

  FeatureValues sort;
  FeatureValues products;
  std::optional<FeatureValues> quantize;  // before each of two launches of the products
  MoeCombineArgs combine;
};

// Completes and records the features of a call that has tokens, and gives its program. Throws Error.
const Program& choose_program(Engine& engine, FeatureValues& values, const Launch& launch);

}  // namespace ingot::ops::moe_layer
