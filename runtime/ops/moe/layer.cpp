// The plan of a whole layer of experts: the router if it has one, dispatch, the gate and up GEMM with SwiGLU,
// the down GEMM, and combine.
#include <utility>

#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/moe/layer_route.h"
#include "runtime/ops/moe/router.h"

namespace ingot::ops::moe {
namespace {

using moe_layer::Routing;

// Where the steps' operands lie in the workspace, in bytes.
struct WorkspaceMap {
  WorkspaceMap(const MoeLayerArgs& args, const moe_layer::StepArguments& steps) {
    constexpr std::int64_t kAlignment = 256;
    constexpr std::int64_t kWord = 4;
    const auto take = [&](std::int64_t size) {
      return std::exchange(bytes, bytes + parts_of(size, kAlignment) * kAlignment);
    };
    const std::int64_t m = steps.dispatch.m;
    wide_rows = take(m * args.hidden * 2);
    token_scales = take(m * scale_words(args.scale_format, args.hidden) * kWord);
    activated = take(m * args.intermediate);
    activated_scales =
        take(steps.down.a_scale_stride * scale_words(args.scale_format, args.intermediate) * kWord);
    m_indices = take((args.alignment == 0 && m != 0 ? args.experts + 1 : m) * kWord);
    slot_rows = take(args.tokens * args.top_k * kWord);
    slot_weights = take(args.tokens * args.top_k * kWord);
  }

  // The quantised tokens, and once they have been read, the down projection's result.
  std::int64_t wide_rows;
  std::int64_t token_scales;
  std::int64_t activated;  // before that, the router's expert ids
  std::int64_t activated_scales;
  std::int64_t m_indices;
  std::int64_t slot_rows;
  std::int64_t slot_weights;  // the router's
  std::int64_t bytes = 0;
};

struct LayerBinding {
  grouped_fp8_gemm::Binding gate_up;
  grouped_fp8_gemm::Binding down;
  RouteDispatchParams first;
  CombineParams combine;
};

class LayerCall : public DeclaredCall<LayerCall, MoeLayerArgs, LayerBinding, MoeLayerPointers> {
 public:
  LayerCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused)
      : DeclaredCall(args) {
    const moe_layer::StepArguments steps(args);
    const WorkspaceMap map(args, steps);
    if (args.workspace_bytes < map.bytes) {
      refuse("workspace_bytes", "must be at least {}, not {}; moe_layer_workspace_bytes() gives that",
             map.bytes, args.workspace_bytes);
    }
    args_.workspace_bytes = map.bytes;
    check(args_, nulls);
    if (moe_layer::has_router(args)) check_router(steps.route);
    const Routing routing = args.tokens == 0
                                ? Routing::none
                                : moe_layer::routing_of(moe_layer::choose_program(engine, args, launch));
    Launch routed = launch;
    routed.program = {};
    steps_.emplace(engine, steps, routing, routed, map);
    device = steps_->gate_up.device;
    kernel = steps_->gate_up.kernel;
  }

  static void check(Args& args, Nulls nulls) {
    check_expert_map(args, nulls);
    check_operands(args, nulls);
  }

  void bind(const Args& args, LayerBinding& binding) const;

  void launch(const LayerBinding& binding, const Launch& launch) const {
    if (steps_->route) launch_bound(*steps_->route, binding.first.router, step_of(launch, true, false));
    launch_bound(steps_->dispatch, binding.first, step_of(launch, !steps_->route, false));
    launch_bound(steps_->gate_up, binding.gate_up, step_of(launch, false, false));
    launch_bound(steps_->down, binding.down, step_of(launch, false, false));
    launch_bound(steps_->combine, binding.combine, step_of(launch, false, true));
  }

  static bool uses_prepared_workspace(const Pointers& pointers) { return pointers.workspace == nullptr; }

 private:
  struct Steps {
    Steps(Engine& engine, const moe_layer::StepArguments& args, Routing routing, const Launch& launch,
          const WorkspaceMap& of_workspace)
        : route(routing == Routing::apart
                    ? std::make_optional<RouteCall>(engine, args.route, launch, Nulls::allowed)
                    : std::nullopt),
          dispatch(engine, args.dispatch, launch, Nulls::allowed, moe_layer::dispatch_job(routing)),
          gate_up(engine, args.gate_up, launch, Nulls::allowed),
          down(engine, args.down, launch, Nulls::allowed),
          combine(engine, args.combine, launch, Nulls::allowed),
          map(of_workspace) {}

    std::optional<RouteCall> route;
    DispatchCall dispatch;
    grouped_fp8_gemm::Call gate_up;
    grouped_fp8_gemm::Call down;
    CombineCall combine;
    WorkspaceMap map;
  };

  std::optional<Steps> steps_;
};

void LayerCall::bind(const Args& args, LayerBinding& binding) const {
  auto* const workspace = static_cast<u8*>(args.workspace);
  if (workspace == nullptr) return;  // a prepared call that gets one at each launch
  const WorkspaceMap& map = steps_->map;

  const void* ids = args.topk_ids;
  const float* weights = args.topk_weights;
  if (moe_layer::has_router(args)) {
    MoeRouteArgs route = moe_layer::route_of(args);
    ids = route.topk_ids = workspace + map.activated;
    weights = route.topk_weights = reinterpret_cast<float*>(workspace + map.slot_weights);
    RouteCall::bind(route, binding.first.router);
  }

  MoeDispatchArgs dispatch = steps_->dispatch.args();
  dispatch.x = args.x;
  dispatch.topk_ids = ids;
  dispatch.a = workspace + map.wide_rows;
  dispatch.a_scales = workspace + map.token_scales;
  dispatch.m_indices = reinterpret_cast<std::int32_t*>(workspace + map.m_indices);
  dispatch.rows = reinterpret_cast<std::int32_t*>(workspace + map.slot_rows);
  dispatch.status = args.status;
  dispatch.expert_map = args.expert_map;
  DispatchCall::bind(dispatch, binding.first.dispatch);

  const auto bind_product = [](const grouped_fp8_gemm::Call& step, const GroupedFp8GemmPointers& pointers,
                               auto& bound) {
    GroupedFp8GemmArgs product = step.args();
    replace(pointers, product);
    step.bind(product, bound);
  };
  bind_product(steps_->gate_up,
               {.a = dispatch.a,
                .a_scales = dispatch.a_scales,
                .b = args.gate_up,
                .b_scales = args.gate_up_scales,
                .m_indices = dispatch.m_indices,
                .d = workspace + map.activated,
                .d_scales = workspace + map.activated_scales},
               binding.gate_up);
  bind_product(steps_->down,
               {.a = workspace + map.activated,
                .a_scales = workspace + map.activated_scales,
                .b = args.down,
                .b_scales = args.down_scales,
                .m_indices = dispatch.m_indices,
                .d = workspace + map.wide_rows},
               binding.down);

  MoeCombineArgs combine = steps_->combine.args();
  combine.d = workspace + map.wide_rows;
  combine.rows = dispatch.rows;
  combine.topk_weights = weights;
  combine.out = args.out;
  CombineCall::bind(combine, binding.combine);
}

}  // namespace
}  // namespace ingot::ops::moe

namespace ingot {

void moe_layer(Runtime& runtime, const MoeLayerArgs& args, const Launch& launch) {
  ops::run<ops::moe::LayerCall>(runtime, args, launch);
}

std::int64_t moe_layer_workspace_bytes(const MoeLayerArgs& args) {
  ops::check_values(args);
  return ops::moe::WorkspaceMap(args, ops::moe_layer::StepArguments(args)).bytes;
}

PreparedMoeLayer prepare_moe_layer(Runtime& runtime, const MoeLayerArgs& args, const Launch& launch) {
  return ops::prepare<ops::moe::LayerCall>(runtime, args, launch);
}

}  // namespace ingot
