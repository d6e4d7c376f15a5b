// The plans of the MoE layer's dispatch and combine, which are jobs of moe_routing.
#pragma once

#include "kernels/moe_routing/params.h"
#include "runtime/ops/declared_call.h"

namespace ingot::ops::moe {

using kernels::moe_routing::CombineParams;
using kernels::moe_routing::DispatchParams;

extern const OperatorDefinition kDefinition;

// In the order of the manifest.
enum class Job { dispatch, combine, route, sort };
enum FeatureIndex : std::size_t { kJob = Features::kFirstOfCall, kTokens, kHidden, kTopK };

FeatureValues features_of(const MoeDispatchArgs& args);
FeatureValues features_of(const MoeCombineArgs& args);

// For sizes that are in their ranges. Throws Error(invalid_argument) for a bad alignment.
std::int64_t most_rows(const MoeDispatchArgs& args);

void check_expert_map(const auto& args, Nulls nulls) {
  if (args.expert_map != nullptr && args.global_experts == 0)
    refuse("global_experts", "must be the length of 'expert_map', not 0");
  if (args.global_experts != 0 && args.tokens != 0) check_pointer("expert_map", args.expert_map, 1, nulls);
}

struct DispatchCall : DeclaredCall<DispatchCall, MoeDispatchArgs, DispatchParams> {
  DispatchCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused);
  static void bind(const Args& args, DispatchParams& params);
};

struct CombineCall : DeclaredCall<CombineCall, MoeCombineArgs, CombineParams> {
  CombineCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused);
  static void bind(const Args& args, CombineParams& params);
};

}  // namespace ingot::ops::moe
