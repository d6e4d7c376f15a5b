#include "runtime/ops/moe/decode.h"

#include "runtime/ops/activation.h"
#include "runtime/ops/moe/layer_route.h"
#include "runtime/ops/moe/packed.h"

namespace ingot::ops::moe_decode {
namespace {

using namespace kernels::moe_decode;
using kernels::u16;
using kernels::gemv::kRoundSteps, kernels::gemv::kRoundUnits;

// The driver keeps this much of an SM's shared memory for each block.
constexpr u32 kBlockOverhead = 1024;
// The second launch takes about three steps of the first to start and to read the ids, or five if it routes.
// Its loads should then follow the first's last.
constexpr u32 kStartSteps = 3;

u32 needed_bytes(const Params& p) {
  return std::max(gemv::end_of(p.pool), p.pool.ring + p.pool.tokens * kRouterBytes);
}

}  // namespace

const OperatorDefinition kDefinition = {
    .manifest = "kernels/moe_decode/manifest.json", .table = "routes/moe_decode.json", .partial = true};

Call::Call(Engine& engine, bool packed, InputType type, const Launch& launch) {
  Shape shape(engine, kDefinition, features_from(packed, type), launch);
  select(engine, shape.op, shape.given, shape.values, launch);
  grid = {device->persistent_blocks(build, INT32_MAX, launch)};
}

u32 Call::room_beside(const Params& first) const {
  return static_cast<u32>(build.shared_bytes) - kBlockOverhead - needed_bytes(first);
}

// Given the products, and the first launch's outputs.
void Call::complete(const auto& args, std::int64_t experts, std::int64_t hidden, Binding& binding) const {
  auto& [first, second] = binding;
  const auto tokens = static_cast<u32>(args.tokens);
  const auto slots = static_cast<u32>(args.tokens * args.top_k);
  kernels::moe_routing::SortParams& routing = first.routing;
  moe::DispatchCall::bind({.tokens = args.tokens,
                           .hidden = hidden,
                           .experts = experts,
                           .top_k = args.top_k,
                           .x = args.x,
                           .topk_ids = args.topk_ids,
                           .id_type = args.id_type,
                           .x_row_stride = args.x_row_stride,
                           .status = args.status,
                           .expert_map = args.expert_map,
                           .global_experts = args.global_experts},
                          routing.dispatch);
  routing.routes = moe_layer::has_router(args);
  if (routing.routes) moe::RouteCall::bind(moe_layer::route_of(args, experts), routing.router);
  second.routing = routing;
  second.ending = Ending::kOutput;
  second.outputs[kRouted] =
      second.outputs[kShared] = {static_cast<u16*>(args.out), static_cast<u32>(args.out_row_stride)};
  for (Params& p : binding) {
    const gemv::Matrix& routed = p.products[kRouted].matrix;
    const gemv::Matrix& shared = p.products[kShared].matrix;
    const bool down = &p == &second;
    const u32 units = down ? routed.fragments : shared.fragments + slots * routed.fragments;
    const u32 unit_steps = down ? shared.steps + slots * routed.steps : std::max(shared.steps, routed.steps);
    p.round_units = std::min({kRoundUnits, kRoundSteps / unit_steps, ceil_div(units, grid.x)});
    p.pool = gemv::lay_out(p.products, kReservedBytes, tokens, p.round_units);
    if (down) gemv::add_stages(p.pool, p.round_units * unit_steps, room_beside(first));
    p.weights = args.topk_weights;
  }
  first.gating = gating_of(args.act);
  first.lead_steps = first.pool.stages + kStartSteps + (routing.routes ? 2 : 0);
}

void Call::launch(const Binding& binding, const Launch& launch) const {
  const auto& [first, second] = binding;
  Build sized = build;
  sized.shared_bytes = static_cast<int>(needed_bytes(first));
  kernel->launch_as(sized, grid, &first, step_of(launch, true, false));
  // Over half, if that fits, so that two of its blocks do not share an SM.
  const u32 most = std::min(room_beside(first), static_cast<u32>(build.shared_bytes) / 2 + kBlockOverhead);
  sized.shared_bytes = static_cast<int>(std::max(needed_bytes(second), most));
  kernel->launch_as(sized, grid, &second, step_of(launch, false, true));
}

void Call::bind(const MoeLayerArgs& args, const Scratch& scratch, Binding& binding) const {
  auto& [first, second] = binding = {};
  const auto saved = [&](const void* weights, const void* scales, std::int64_t rows, std::int64_t columns,
                         bool has_gate) {
    return gemv::SavedMatrix{weights,
                             rows,
                             columns,
                             has_gate,
                             scales,
                             args.scale_format,
                             args.weight_scale_layout,
                             args.weight_scales_per_row};
  };
  first.products[kRouted] =
      gemv::product_of(saved(args.gate_up, args.gate_up_scales, 2 * args.intermediate, args.hidden, true),
                       true, {args.x, args.tokens, args.x_row_stride, args.x_scales});
  first.outputs[kRouted] = {static_cast<u16*>(scratch.activated[kRouted]),
                            static_cast<u32>(args.intermediate)};
  second.products[kRouted] =
      gemv::product_of(saved(args.down, args.down_scales, args.hidden, args.intermediate, false), true,
                       {scratch.activated[kRouted], args.tokens * args.top_k, args.intermediate});
  complete(args, args.experts, args.hidden, binding);
}

void Call::bind(const MoeBlockArgs& args, const Scratch& scratch, Binding& binding) const {
  auto& [first, second] = binding = {};
  for (const ProductIndex index : {kRouted, kShared}) {
    const PackedExperts& experts = index == kRouted ? args.routed : args.shared;
    if (experts.experts == 0) continue;
    const moe_experts::ExpertLayout layout(experts);
    first.products[index] = gemv::product_of(layout.gate_up, experts.data, experts.expert_bytes,
                                             experts.hidden, {args.x, args.tokens, args.x_row_stride});
    first.outputs[index] = {static_cast<u16*>(scratch.activated[index]),
                            static_cast<u32>(experts.intermediate)};
    second.products[index] = gemv::product_of(
        layout.down, static_cast<const u8*>(experts.data) + layout.gate_up.bytes(), experts.expert_bytes,
        experts.intermediate,
        {scratch.activated[index], args.tokens * (index == kRouted ? args.top_k : 1), experts.intermediate});
  }
  first.ending = args.routed.no_gate ? Ending::kRelu2 : Ending::kGated;
  first.weights_on_input = second.weights_on_input = args.weights_on_input;
  first.routing.shared_gate = static_cast<const u16*>(args.shared_gate);
  first.routing.shared_weights = args.shared_gate != nullptr ? scratch.shared_weights : nullptr;
  first.routing.fp16 = args.routed.token_type == InputType::fp16;
  complete(args, args.routed.experts, args.routed.hidden, binding);
}

}  // namespace ingot::ops::moe_decode
