// What the host sides of all operators share. Each has a `Call`, derived from RoutedCall, with:
//   a constructor that checks and routes;
//   bound(), which gives a binding: the kernel's argument, or a struct that starts with it;
//   rebind(pointers, binding), which replaces some of its pointers, and checks that none is left missing.
// A call of several steps also has launch(binding, launch), and then its binding can be anything.
// One with a workspace also has uses_prepared_workspace(pointers).
// These are used only if there is a kernel, and with the device's context current.
#pragma once

#include <memory>

#include "ingot/prepared.h"
#include "runtime/engine/argument_checks.h"
#include "runtime/engine/engine.h"
#include "runtime/engine/overlap.h"
#include "runtime/engine/workspace_claim.h"

namespace ingot {

struct RoutedCall {
  Device* device = nullptr;
  const Kernel* kernel = nullptr;  // null if there is nothing to do
  Build build;                     // the kernel's, unless the call sizes its own blocks or clusters
  Grid grid;

  // Records the shape, and sets the device and the kernel. `values` are `given`, checked and completed.
  void select(Engine& engine, const Operator& op, const FeatureValues& given, FeatureValues& values,
              const Launch& launch) {
    engine.record(op, given, values);
    device = &engine.device(launch.device);
    kernel = &engine.select(*device, op, values, launch.program);
    build = kernel->build();
  }
};

template <class Call, class Binding>
void launch_bound(const Call& call, const Binding& binding, const Launch& launch) {
  if constexpr (requires { call.launch(binding, launch); }) {
    call.launch(binding, launch);
  } else {
    call.kernel->launch_as(call.build, call.grid, &binding, launch);
  }
}

template <class Call>
void launch_once(const Call& call, const Launch& launch) {
  if (call.kernel == nullptr) return;
  const ContextScope scope = call.device->enter(launch.stream);
  launch_bound(call, call.bound(), launch);
}

// What a PreparedCall points to.
class CallPlan {
 public:
  virtual ~CallPlan() = default;
  [[nodiscard]] virtual const RoutedCall& call() const = 0;
  [[nodiscard]] virtual const void* binding() const = 0;
  // `pointers` is the Call::Pointers of the operator.
  virtual void launch(CUstream stream, const void* pointers) const = 0;
};

inline const CallPlan& plan_of(const PreparedCall& prepared) { return *prepared.plan_; }

template <class Call>
class PlanOf final : public CallPlan {
 public:
  PlanOf(Engine& engine, const Call& call, const Launch& launch)
      : engine_(engine.shared_from_this()),
        call_(call),
        pdl_(launch.pdl),
        release_early_(launch.release_early) {
    if (call_.kernel == nullptr) return;
    const ContextScope scope = call_.device->enter();
    binding_ = call_.bound();
  }

  [[nodiscard]] const RoutedCall& call() const override { return call_; }
  [[nodiscard]] const void* binding() const override { return &binding_; }

  void launch(CUstream stream, const void* pointers) const override {
    if (call_.kernel == nullptr) return;
    const ContextScope scope = call_.device->enter(stream);
    const auto& given = *static_cast<const typename Call::Pointers*>(pointers);
    auto binding = binding_;
    call_.rebind(given, binding);
    std::optional<WorkspaceClaim::Hold> hold;
    if constexpr (requires { call_.uses_prepared_workspace(given); }) {
      if (call_.uses_prepared_workspace(given)) hold.emplace(workspace_, call_.device->driver(), stream);
    }
    launch_bound(call_, binding, {.stream = stream, .pdl = pdl_, .release_early = release_early_});
  }

 private:
  decltype(std::declval<Call>().bound()) binding_{};
  std::shared_ptr<Engine> engine_;
  Call call_;
  bool pdl_;
  std::optional<bool> release_early_;
  mutable WorkspaceClaim workspace_;
};

}  // namespace ingot
