// The host side of sampling.
#pragma once

#include "runtime/engine/call_plan.h"
#include "runtime/ops/sampling/arguments.h"

namespace ingot::ops::sampling {

extern const OperatorDefinition kDefinition;

class Call : public RoutedCall {
 public:
  struct Binding {
    Params params;
  };

  // For SampleArgs and FilterArgs.
  template <class Args>
  Call(Engine& engine, const Args& args, const Launch& launch) : params_(checked_params(args)) {
    route(engine, args.from.scores, launch);
  }

  [[nodiscard]] Binding bound() const { return {params_}; }

 private:
  void route(Engine& engine, Scores scores, const Launch& launch);

  Params params_;
};

}  // namespace ingot::ops::sampling
