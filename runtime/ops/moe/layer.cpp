// The plan of a whole layer of experts: the router if it has one, dispatch, the gate and up GEMM with its
// activation, the down GEMM, and combine.
#include <variant>

#include "runtime/ops/activation.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/moe/decode.h"
#include "runtime/ops/moe/layer_route.h"
#include "runtime/ops/workspace.h"

namespace ingot::ops::moe {
namespace {

// Where the steps' operands lie.
struct WorkspaceMap : WorkspaceParts {
  WorkspaceMap(const MoeLayerArgs& args, const moe_layer::StepArguments& steps) {
    const std::int64_t m = steps.dispatch.m;
    wide_rows =
        take(std::max(m * args.hidden, std::min(m * args.intermediate, moe_decode::kMostInputBytes)) * 2);
    row_tokens = wide_rows + m * args.hidden;
    token_scales = take_words(m * scale_words(args.scale_format, args.hidden));
    activated = take(m * args.intermediate);
    activated_scales =
        take_words(steps.down.a_scale_stride * scale_words(args.scale_format, args.intermediate));
    m_indices = take_words(args.alignment == 0 && m != 0 ? args.experts + 1 : m);
    slot_rows = take_words(args.tokens * args.top_k);
    slot_weights = take_words(args.tokens * args.top_k);
  }

  // The quantised tokens, and once they have been read, the down projection's result. For the decode
  // kernel, the activations.
  std::int64_t wide_rows;
  std::int64_t row_tokens;  // in the half of those that the tokens leave
  std::int64_t token_scales;
  std::int64_t activated;  // before that, the router's expert ids
  std::int64_t activated_scales;
  std::int64_t m_indices;
  std::int64_t slot_rows;
  std::int64_t slot_weights;  // the router's
};

struct LayerBinding {
  grouped_fp8_gemm::Binding gate_up;
  grouped_fp8_gemm::Binding down;
  RouterParams router;
  DispatchParams dispatch;
  CombineParams combine;
};

using EitherLayerBinding = std::variant<LayerBinding, moe_decode::Binding>;

class LayerCall : public DeclaredCall<LayerCall, MoeLayerArgs, EitherLayerBinding, MoeLayerPointers> {
 public:
  LayerCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused)
      : DeclaredCall(args) {
    const moe_layer::StepArguments steps(args);
    const WorkspaceMap map(args, steps);
    args_.workspace_bytes = map.checked_against(args.workspace_bytes, "moe_layer");
    check_activation(args.act);
    check(args_, nulls);
    if (moe_layer::has_router(args)) check_router(steps.route);
    const Launch routed = unpinned(launch);
    if (args.tokens != 0) {
      FeatureValues values = moe_layer::features_of(args);
      const Program& program = moe_layer::choose_program(engine, values, launch);
      if (moe_layer::decodes(program)) {
        static_cast<RoutedCall&>(*this) = decode_.emplace(engine, false, InputType::bf16, routed);
        return;
      }
      gathers_ = moe_layer::gathers(program);
    }
    steps_.emplace(engine, steps, args.tokens != 0 && moe_layer::has_router(args), routed, map);
    device = steps_->gate_up.device;
    kernel = steps_->gate_up.kernel;
  }

  static void check(Args& args, Nulls nulls) {
    check_expert_map(args, nulls);
    check_operands(args, nulls);
  }

  void bind(const Args& args, EitherLayerBinding& binding) const {
    if (args.workspace == nullptr) return;  // a prepared call that gets one at each launch
    if (decode_) return decode_->bind(args, {{args.workspace}}, binding.emplace<moe_decode::Binding>());
    bind_steps(args, std::get<LayerBinding>(binding));
  }

  void launch(const EitherLayerBinding& either, const Launch& launch) const {
    if (decode_) return decode_->launch(std::get<moe_decode::Binding>(either), launch);
    const auto& binding = std::get<LayerBinding>(either);
    if (steps_->route) launch_bound(*steps_->route, binding.router, step_of(launch, true, false));
    launch_bound(steps_->dispatch, binding.dispatch, step_of(launch, !steps_->route, false));
    launch_bound(steps_->gate_up, binding.gate_up, step_of(launch, false, false));
    launch_bound(steps_->down, binding.down, step_of(launch, false, false));
    launch_bound(steps_->combine, binding.combine, step_of(launch, false, true));
  }

  static bool uses_prepared_workspace(const Pointers& pointers) { return pointers.workspace == nullptr; }

 private:
  struct Steps {
    Steps(Engine& engine, const moe_layer::StepArguments& args, bool routes, const Launch& launch,
          const WorkspaceMap& of_workspace)
        : route(routes ? std::make_optional<RouteCall>(engine, args.route, launch, Nulls::allowed)
                       : std::nullopt),
          dispatch(engine, args.dispatch, launch, Nulls::allowed),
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

  void bind_steps(Args args, LayerBinding& binding) const;

  std::optional<moe_decode::Call> decode_;
  std::optional<Steps> steps_;
  bool gathers_ = false;
};

void LayerCall::bind_steps(Args args, LayerBinding& binding) const {
  const Workspace workspace{args.workspace};
  const WorkspaceMap& map = steps_->map;

  moe_layer::bind_router(args, args.experts, workspace.at(map.activated),
                         workspace.at<float>(map.slot_weights), binding.router);

  MoeDispatchArgs dispatch = steps_->dispatch.args();
  dispatch.x = args.x;
  dispatch.x_scales = args.x_scales;
  dispatch.topk_ids = args.topk_ids;
  dispatch.a = workspace.at(map.wide_rows);
  dispatch.a_scales = workspace.at(map.token_scales);
  dispatch.m_indices = workspace.at<std::int32_t>(map.m_indices);
  dispatch.rows = workspace.at<std::int32_t>(map.slot_rows);
  dispatch.status = args.status;
  dispatch.expert_map = args.expert_map;
  DispatchCall::bind(dispatch, binding.dispatch);
  if (gathers_) binding.dispatch.row_tokens = workspace.at<u32>(map.row_tokens);

  const auto bind_product = [](const grouped_fp8_gemm::Call& step, const GroupedFp8GemmPointers& pointers,
                               auto& bound, const u32* a_rows = nullptr) {
    GroupedFp8GemmArgs product = step.args();
    replace(pointers, product);
    step.bind(product, bound, a_rows);
  };
  bind_product(steps_->gate_up,
               {.a = dispatch.a,
                .a_scales = dispatch.a_scales,
                .b = args.gate_up,
                .b_scales = args.gate_up_scales,
                .m_indices = dispatch.m_indices,
                .d = workspace.at(map.activated),
                .d_scales = workspace.at(map.activated_scales)},
               binding.gate_up, binding.dispatch.row_tokens);
  bind_product(steps_->down,
               {.a = workspace.at(map.activated),
                .a_scales = workspace.at(map.activated_scales),
                .b = args.down,
                .b_scales = args.down_scales,
                .m_indices = dispatch.m_indices,
                .d = workspace.at(map.wide_rows)},
               binding.down);

  MoeCombineArgs combine = steps_->combine.args();
  combine.d = workspace.at(map.wide_rows);
  combine.rows = dispatch.rows;
  combine.topk_weights = args.topk_weights;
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
