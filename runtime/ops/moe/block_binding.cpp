#include "runtime/ops/moe/block_binding.h"

#include "runtime/ops/activation.h"
#include "runtime/ops/moe/layer_route.h"

namespace ingot::ops::moe {
namespace {

using namespace kernels::moe_experts;
using kernels::u16;

// Sets the operands of a gate and up product, and of its down product.
void bind_products(const MoeBlockArgs& args, const PackedExperts& experts, u16* activated, u16* results,
                   Product& gate_up, Product& down) {
  gate_up.weights = static_cast<const u8*>(experts.data);
  down.weights = gate_up.weights + gate_up.layout.bytes();
  gate_up.expert_bytes = down.expert_bytes = static_cast<u64>(experts.expert_bytes);
  gate_up.in = static_cast<const u8*>(args.x);
  gate_up.in_stride_bytes = static_cast<u32>(args.x_row_stride * 2);
  down.out_stride = static_cast<u32>(experts.hidden);
  gate_up.in_bytes = down.out_stride * 2;
  gate_up.ending = experts.no_gate ? Ending::kRelu2 : Ending::kGated;
  gate_up.out = activated;
  gate_up.out_stride = static_cast<u32>(experts.intermediate);
  down.in = static_cast<const u8*>(static_cast<void*>(activated));
  down.in_bytes = down.in_stride_bytes = gate_up.out_stride * 2;
  down.out = results;
  gate_up.slots_per_row = down.slots_per_row = 1;
}

// Points the product at its input's codes, and gives the quantiser's job.
Rows quantize_input(Product& product, std::int64_t rows, u8* codes, u32 stride_bytes, float* scales) {
  const Rows job{.in = product.in,
                 .out = codes,
                 .scales = scales,
                 .live = nullptr,
                 .in_stride_bytes = product.in_stride_bytes,
                 .out_stride_bytes = stride_bytes,
                 .rows = static_cast<u32>(rows),
                 .columns = product.in_bytes / 2};
  product.in = codes;
  product.in_scales = scales;
  product.in_stride_bytes = stride_bytes;
  product.in_bytes = job.columns;
  return job;
}

}  // namespace

void bind_block(MoeBlockArgs args, const BlockWorkspace& map, BlockBinding& binding) {
  const Workspace workspace{args.workspace};
  const bool fp16 = args.routed.token_type == InputType::fp16;
  const bool gated = args.shared_gate != nullptr;
  SortParams& sort = binding.sort;
  moe_layer::bind_router(args, args.routed.experts, workspace.at(map.ids), workspace.at<float>(map.weights),
                         sort.router);

  ExpertsParams& experts = binding.experts;
  Schedule& schedule = experts.schedule;
  schedule.tickets = workspace.at<u32>(map.counts);
  schedule.routed_tiles = schedule.tickets + 2;
  schedule.tiles = workspace.at<RowTile>(map.tiles);
  schedule.slots = workspace.at<u32>(map.tile_slots);
  schedule.finished_items = workspace.at<u32>(map.finished_items);
  experts.gating = gating_of(args.act);
  Product* const products = experts.products;
  u16* const results = workspace.at<u16>(map.results);
  bind_products(args, args.routed, workspace.at<u16>(map.activated), results, products[kGateUp],
                products[kDown]);
  products[kGateUp].slots_per_row = static_cast<u32>(args.top_k);
  if (args.weights_on_input) products[kGateUp].slot_weights = std::exchange(args.topk_weights, nullptr);
  if (args.shared.experts != 0) {
    bind_products(args, args.shared, workspace.at<u16>(map.shared_activated),
                  results + map.slots * args.routed.hidden, products[kSharedGateUp], products[kSharedDown]);
  }

  DispatchCall::bind({.tokens = args.tokens,
                      .hidden = args.routed.hidden,
                      .experts = args.routed.experts,
                      .top_k = args.top_k,
                      .x = args.x,
                      .topk_ids = args.topk_ids,
                      .rows = workspace.at<std::int32_t>(map.rows),
                      .id_type = args.id_type,
                      .alignment = schedule.tile_rows,
                      .x_row_stride = args.x_row_stride,
                      .status = args.status,
                      .expert_map = args.expert_map,
                      .global_experts = args.global_experts},
                     sort.dispatch);
  sort.schedule = schedule;
  sort.shared_gate = static_cast<const u16*>(args.shared_gate);
  sort.shared_weights = gated ? workspace.at<float>(map.shared_weights) : nullptr;
  sort.fp16 = fp16;

  CombineCall::bind({.tokens = args.tokens,
                     .hidden = args.routed.hidden,
                     .top_k = args.top_k,
                     .m = map.slots + map.shared_rows,
                     .d = results,
                     .rows = sort.dispatch.rows,
                     .topk_weights = args.topk_weights,
                     .out = args.out,
                     .out_row_stride = args.out_row_stride},
                    binding.combine);
  binding.combine.has_shared = args.shared.experts != 0;
  binding.combine.fp16 = fp16;
  binding.combine.shared_weights = sort.shared_weights;
}

WidenParams widening_of(const MoeBlockArgs& args) {
  return {.codes = static_cast<const u8*>(args.x),
          .scales = static_cast<const u32*>(args.x_scales),
          .out = static_cast<u16*>(args.out),
          .code_row_stride = static_cast<u32>(args.x_row_stride),
          .out_row_stride = static_cast<u32>(args.out_row_stride),
          .tokens = static_cast<u32>(args.tokens),
          .hidden = static_cast<u32>(args.routed.hidden),
          .ue8m0 = args.scale_format == ScaleFormat::ue8m0,
          .fp16 = args.routed.token_type == InputType::fp16};
}

QuantizedSide::QuantizedSide(const MoeBlockArgs& args, const BlockWorkspace& map, const BlockBinding& binding,
                             ProductIndex first)
    : experts(binding.experts) {
  const Workspace workspace{args.workspace};
  Product& shared = experts.products[first];
  Product& routed = experts.products[first + 1];
  quantize.fp16 = binding.sort.fp16;
  if (first == kSharedGateUp) {
    for (Product* product : {&shared, &routed}) {
      quantize.matrices[0] =
          quantize_input(*product, args.tokens, workspace.at<u8>(map.results),
                         static_cast<u32>(args.routed.hidden), workspace.at<float>(map.token_scales));
    }
  } else {
    auto* const scales = workspace.at<float>(map.activated_scales);
    quantize.matrices[0] =
        quantize_input(routed, map.slots, workspace.at<u8>(map.activated), routed.in_stride_bytes, scales);
    quantize.matrices[0].live = binding.sort.dispatch.rows;
    quantize.matrices[1] = quantize_input(shared, map.shared_rows, workspace.at<u8>(map.shared_activated),
                                          shared.in_stride_bytes, scales + map.slots);
    ++experts.schedule.tickets;
  }
  for (const u32 other : {0U, 1U}) experts.products[kSharedDown - first + other].column_tiles = 0;
}

}  // namespace ingot::ops::moe
