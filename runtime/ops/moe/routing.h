// The host side of moe_routing: a call for each of its jobs.
#pragma once

#include "ingot/moe.h"
#include "kernels/moe_routing/params.h"
#include "runtime/ops/fp8_quantize/operator.h"

namespace ingot::ops::moe {

using fp8_quantize::CallWith;
using kernels::moe_routing::CombineParams;
using kernels::moe_routing::DispatchParams;

extern const OperatorDefinition kDefinition;

// Checks all that it depends on. Throws Error(invalid_argument).
std::int64_t most_rows(const MoeDispatchArgs& args);

// Words of scales for a row of that many columns.
std::int64_t words_for(std::int64_t columns, ScaleFormat format);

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
