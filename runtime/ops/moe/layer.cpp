#include "runtime/ops/moe/layer.h"

#include <utility>

#include "runtime/ops/moe/layer_route.h"

namespace ingot::ops::moe {
namespace {

constexpr std::int64_t kPartAlignment = 256;
constexpr std::int64_t kLongestSide = std::int64_t{1} << 20;

}  // namespace

WorkspaceMap::WorkspaceMap(const MoeLayerArgs& args) {
  check_multiple("hidden", args.hidden, 16, kLongestSide);
  check_multiple("intermediate", args.intermediate, 128, kLongestSide / 2);
  const moe_layer::StepArguments steps(args);
  const std::int64_t m = steps.dispatch.m;
  const auto take = [&](std::int64_t size) {
    return std::exchange(bytes, bytes + kernels::ceil_div(size, kPartAlignment) * kPartAlignment);
  };
  constexpr std::int64_t kWord = 4;
  wide_rows = take(m * args.hidden * 2);
  token_scales = take(m * words_for(args.hidden, args.scale_format) * kWord);
  activated = take(m * args.intermediate);
  activated_scales =
      take(steps.down.a_scale_stride * words_for(args.intermediate, args.scale_format) * kWord);
  m_indices = take((args.alignment == 0 && m != 0 ? args.experts + 1 : m) * kWord);
  slot_rows = take(args.tokens * args.top_k * kWord);
}

LayerCall::LayerCall(Engine& engine, const MoeLayerArgs& args, const Launch& launch, Nulls nulls)
    : map_(args),
      pointers_{args.x,         args.topk_ids,    args.topk_weights, args.gate_up,   args.gate_up_scales,
                args.down,      args.down_scales, args.out,          args.workspace, args.status,
                args.expert_map},
      id_type_(args.id_type),
      global_experts_(args.global_experts) {
  check_enum("weight_scale_layout", args.weight_scale_layout, ScaleLayout::mn_major, "k_major or mn_major");
  if (args.workspace_bytes < map_.bytes) {
    refuse("workspace_bytes", "must be at least {}, not {}; moe_layer_workspace_bytes() gives that",
           map_.bytes, args.workspace_bytes);
  }
  if (args.tokens != 0) {
    check(pointers_, nulls);
    moe_layer::choose_program(engine, args, launch);  // there is one, whose steps follow
  }
  Launch routed = launch;
  routed.program = {};
  const moe_layer::StepArguments steps(args);
  steps_ = Steps{{engine, steps.dispatch, routed, Nulls::allowed},
                 {engine, steps.gate_up, routed, Nulls::allowed},
                 {engine, steps.down, routed, Nulls::allowed},
                 {engine, steps.combine, routed, Nulls::allowed}};
  if (args.tokens != 0) check_apart(pointers_);
  device = steps_->gate_up.device;
  kernel = steps_->gate_up.kernel;
}

void LayerCall::check(const Pointers& pointers, Nulls nulls) const {
  constexpr std::uintptr_t kMatrix = 16;
  constexpr std::uintptr_t kWord = 4;
  check_pointer("workspace", pointers.workspace, kPartAlignment, nulls);
  check_pointer("x", pointers.x, kMatrix, nulls);
  check_pointer("topk_ids", pointers.topk_ids, id_type_ == ExpertIdType::int64 ? 2 * kWord : kWord, nulls);
  check_pointer("topk_weights", pointers.topk_weights, kWord, nulls);
  check_pointer("gate_up", pointers.gate_up, kMatrix, nulls);
  check_pointer("gate_up_scales", pointers.gate_up_scales, kWord, nulls);
  check_pointer("down", pointers.down, kMatrix, nulls);
  check_pointer("down_scales", pointers.down_scales, kWord, nulls);
  check_pointer("out", pointers.out, kMatrix, nulls);
  check_pointer("status", pointers.status, kWord, Nulls::allowed);
  check_expert_map(pointers.expert_map, global_experts_, nulls);
}

void LayerCall::check_apart(const Pointers& pointers) const {
  const DispatchParams dispatch = steps_->dispatch.bound().params;
  const std::int64_t out_row_stride = steps_->combine.bound().params.out_row_stride;
  const std::int64_t slots = std::int64_t{dispatch.tokens} * dispatch.top_k;
  const grouped_fp8_gemm::OperandLayout& gate_up = steps_->gate_up.layout();
  const grouped_fp8_gemm::OperandLayout& down = steps_->down.layout();
  check_overlaps(
      {writes("workspace", pointers.workspace, {map_.bytes}),
       reads("x", pointers.x, token_rows(dispatch.tokens, dispatch.hidden, dispatch.x_row_stride)),
       reads("topk_ids", pointers.topk_ids, {slots * (dispatch.wide_ids ? 8 : 4)}),
       reads("topk_weights", pointers.topk_weights, {slots * 4}),
       reads("expert_map", pointers.expert_map, {global_experts_ * 4}),
       reads("gate_up", pointers.gate_up, gate_up.b),
       reads("gate_up_scales", pointers.gate_up_scales, gate_up.b_scales),
       reads("down", pointers.down, down.b), reads("down_scales", pointers.down_scales, down.b_scales),
       writes("out", pointers.out, token_rows(dispatch.tokens, dispatch.hidden, out_row_stride), {"x"}),
       writes("status", pointers.status, {4})});
}

LayerCall::Binding LayerCall::bound() const {
  Binding binding{steps_->gate_up.bound(), steps_->down.bound(), steps_->dispatch.bound().params,
                  steps_->combine.bound().params, pointers_};
  if (pointers_.workspace != nullptr) hand_out(binding);
  return binding;
}

void LayerCall::rebind(const Pointers& pointers, Binding& binding) const {
  const auto replace = [&](auto... members) {
    ((binding.pointers.*members =
          pointers.*members != nullptr ? pointers.*members : binding.pointers.*members),
     ...);
  };
  replace(&Pointers::x, &Pointers::topk_ids, &Pointers::topk_weights, &Pointers::gate_up,
          &Pointers::gate_up_scales, &Pointers::down, &Pointers::down_scales, &Pointers::out,
          &Pointers::workspace, &Pointers::status, &Pointers::expert_map);
  check(binding.pointers, Nulls::refused);
  check_apart(binding.pointers);
  hand_out(binding);
}

void LayerCall::hand_out(Binding& binding) const {
  const Pointers& given = binding.pointers;
  auto* const workspace = static_cast<kernels::u8*>(given.workspace);
  DispatchParams& dispatch = binding.dispatch;
  dispatch.x = given.x;
  dispatch.ids = given.topk_ids;
  dispatch.a = workspace + map_.wide_rows;
  dispatch.scales = reinterpret_cast<kernels::u32*>(workspace + map_.token_scales);
  dispatch.m_indices = reinterpret_cast<std::int32_t*>(workspace + map_.m_indices);
  dispatch.rows = reinterpret_cast<std::int32_t*>(workspace + map_.slot_rows);
  dispatch.status = given.status;
  dispatch.expert_map = given.expert_map;
  steps_->gate_up.bind({.a = dispatch.a,
                        .a_scales = dispatch.scales,
                        .b = given.gate_up,
                        .b_scales = given.gate_up_scales,
                        .m_indices = dispatch.m_indices,
                        .d = workspace + map_.activated,
                        .d_scales = workspace + map_.activated_scales},
                       binding.gate_up);
  steps_->down.bind({.a = workspace + map_.activated,
                     .a_scales = workspace + map_.activated_scales,
                     .b = given.down,
                     .b_scales = given.down_scales,
                     .m_indices = dispatch.m_indices,
                     .d = workspace + map_.wide_rows},
                    binding.down);
  CombineParams& combine = binding.combine;
  combine.d = reinterpret_cast<const kernels::u16*>(workspace + map_.wide_rows);
  combine.rows = dispatch.rows;
  combine.weights = given.topk_weights;
  combine.out = static_cast<kernels::u16*>(given.out);
}

void LayerCall::launch(const Binding& binding, const Launch& launch) const {
  const auto enqueue = [&](const RoutedCall& step, const void* params) {
    step.kernel->launch(step.grid, params,
                        step_of(launch, &step == &steps_->dispatch, &step == &steps_->combine));
  };
  enqueue(steps_->dispatch, &binding.dispatch);
  enqueue(steps_->gate_up, &binding.gate_up.params);
  enqueue(steps_->down, &binding.down.params);
  enqueue(steps_->combine, &binding.combine);
}

}  // namespace ingot::ops::moe
