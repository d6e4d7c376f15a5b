// The host side of moe_routing: a call for each of its jobs.
#pragma once

#include "ingot/moe.h"
#include "kernels/moe_routing/params.h"
#include "runtime/ops/fp8_quantize/operator.h"

namespace ingot::ops::moe {

using fp8_quantize::CallWith;
using fp8_quantize::words_for;
using kernels::moe_routing::CombineParams;
using kernels::moe_routing::DispatchParams;

extern const OperatorDefinition kDefinition;

// Checks all that it depends on. Throws Error(invalid_argument).
std::int64_t most_rows(const MoeDispatchArgs& args);

void check_expert_map(const std::int32_t* map, std::int64_t global_experts, Nulls nulls);

// Of [tokens, hidden] BF16.
inline Footprint token_rows(std::int64_t tokens, std::int64_t hidden, std::int64_t row_stride) {
  return Footprint{hidden * 2}.times(tokens, row_stride * 2);
}

class DispatchCall : public CallWith<DispatchParams> {
 public:
  DispatchCall(Engine& engine, const MoeDispatchArgs& args, const Launch& launch,
               Nulls nulls = Nulls::refused);
};

class CombineCall : public CallWith<CombineParams> {
 public:
  CombineCall(Engine& engine, const MoeCombineArgs& args, const Launch& launch, Nulls nulls = Nulls::refused);
};

}  // namespace ingot::ops::moe
