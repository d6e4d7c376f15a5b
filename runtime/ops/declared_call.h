// The base of every built-in call. From its declaration come the checks of its arguments, at a prepared
// launch too. A derived `Call` adds its plan:
//   a constructor that computes its features, calls check_operands(), routes it and sizes its grid;
//   bind(args, binding), which fills in the kernel's argument.
// runtime/engine/call_plan.h has what a call of several kernels adds.
#pragma once

#include "runtime/engine/call_plan.h"
#include "runtime/ops/declarations.gen.h"

namespace ingot::ops {

using kernels::ceil_div;
using kernels::u32;
using kernels::u64;
using kernels::u8;

template <class Args>
void check_operands(Args& args, Nulls nulls) {
  const auto operands = operands_of(args);
  check_operands(operands.list, operands.empty, nulls);
}

// A choice's index in its manifest is its enumerator's value.
template <class... Values>
FeatureValues features_from(Values... given) {
  FeatureValues values = unknown_features();
  std::size_t index = Features::kFirstOfCall;
  ((values[index++] = static_cast<double>(static_cast<std::int64_t>(given))), ...);
  return values;
}

// A call's features, once they and its launch have been checked.
struct Shape {
  Shape(Engine& of_engine, const OperatorDefinition& definition, const FeatureValues& of_call,
        const Launch& of_launch)
      : engine(of_engine),
        op(engine.registry().defined_by(definition)),
        launch(of_launch),
        given(of_call),
        values(of_call) {
    op.check_and_complete(values);
    check_launch(launch);
  }

  Engine& engine;
  const Operator& op;
  const Launch& launch;
  FeatureValues given;
  FeatureValues values;
};

template <class Call, class CallArgs, class CallBinding, class CallPointers = void>
class DeclaredCall : public RoutedCall {
 public:
  using Args = CallArgs;
  using Binding = CallBinding;
  using Pointers = CallPointers;

  [[nodiscard]] const Args& args() const { return args_; }

  [[nodiscard]] Binding bound() const {
    Binding binding{};
    static_cast<const Call*>(this)->bind(args_, binding);
    return binding;
  }

  void rebind(const auto& pointers, Binding& binding) const {
    Args args = args_;
    replace(pointers, args);
    Call::check(args, Nulls::refused);
    static_cast<const Call*>(this)->bind(args, binding);
  }

  // A call with rules for its pointers that a declaration cannot state has its own.
  static void check(Args& args, Nulls nulls) { check_operands(args, nulls); }

 protected:
  explicit DeclaredCall(const Args& args) : args_(args) { check_values(args_); }

  void route(Shape& shape) { select(shape.engine, shape.op, shape.given, shape.values, shape.launch); }

  // Once it has been routed.
  [[nodiscard]] Costs costs_of(const Shape& shape) const {
    return route_costs(shape.op.cost_rules, device->environment(), shape.values);
  }

  // A persistent grid, with no more blocks than have work.
  void use_blocks(std::int64_t useful, const Launch& launch) {
    grid = {device->persistent_blocks(kernel->build(), useful, launch)};
  }
  [[nodiscard]] std::int64_t blocks_for(std::int64_t threads) const {
    return ceil_div<std::int64_t>(threads, kernel->build().threads);
  }

  Args args_;  // with its strides settled, once checked
};

template <class Call>
void run(Runtime& runtime, const typename Call::Args& args, const Launch& launch) {
  launch_once(Call(engine_of(runtime), args, launch), launch);
}

template <class Call>
Prepared<typename Call::Pointers> prepare(Runtime& runtime, const typename Call::Args& args,
                                          const Launch& launch) {
  Engine& engine = engine_of(runtime);
  return Prepared<typename Call::Pointers>(
      std::make_shared<PlanOf<Call>>(engine, Call(engine, args, launch, Nulls::allowed), launch));
}

}  // namespace ingot::ops
