// moe_layer as its route table sees it: a call's features, and those of its program's steps.
#pragma once

#include "ingot/moe.h"
#include "runtime/engine/engine.h"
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
  kValidRows,
  kRowsPerExpert,
};

// As the call gives them.
FeatureValues features_of(const MoeLayerArgs& args);

// A call with those features, and with no operands.
MoeLayerArgs arguments_of(const FeatureValues& completed);

inline bool has_router(const MoeLayerArgs& args) { return args.router.scoring != Scoring::none; }

// Where a program has the router.
enum class Routing { none, apart, in_dispatch };
Routing routing_of(const Program& program);
constexpr moe::Job dispatch_job(Routing routing) {
  return routing == Routing::in_dispatch ? moe::Job::route_dispatch : moe::Job::dispatch;
}

MoeRouteArgs route_of(const MoeLayerArgs& args);

// The steps of any program, but for their pointers.
struct StepArguments {
  // Throws Error(invalid_argument) if the rows cannot be counted.
  explicit StepArguments(const MoeLayerArgs& args);

  MoeRouteArgs route;
  MoeDispatchArgs dispatch;
  GroupedFp8GemmArgs gate_up;
  GroupedFp8GemmArgs down;
  MoeCombineArgs combine;
};

// Records the shape of a call that has tokens, and gives its program. Throws Error.
const Program& choose_program(Engine& engine, const MoeLayerArgs& args, const Launch& launch);

}  // namespace ingot::ops::moe_layer
