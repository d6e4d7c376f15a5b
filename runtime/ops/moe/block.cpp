// The plan of a block of packed experts: the router if it runs apart, the sort, both products, and the
// combine.
#include "runtime/ops/activation.h"
#include "runtime/ops/moe/layer_route.h"
#include "runtime/ops/moe/tiling.h"
#include "runtime/ops/moe/workspace.h"

namespace ingot::ops::moe {
namespace {

using namespace kernels::moe_experts;
using kernels::u16;
using kernels::moe_routing::SortParams;
using moe_layer::Routing;

// The most rows of any program's tile.
constexpr std::int64_t kMostTileRows = 128;
// One warp of a block places its slots, so more blocks finish sooner.
constexpr std::int64_t kSortedSlotsPerBlock = 128;

// In bytes. It depends on no device and no route.
struct BlockWorkspace : WorkspaceParts {
  explicit BlockWorkspace(const MoeBlockArgs& args)
      : slots(args.tokens * args.top_k),
        shared_rows(args.shared.experts != 0 ? args.tokens : 0),
        results(take((slots + shared_rows) * args.routed.hidden * 2)),
        activated(take(slots * args.routed.intermediate * 2)),
        shared_activated(take(shared_rows * args.shared.intermediate * 2)),
        ids(take_words(slots)),
        weights(take_words(slots)),
        shared_weights(take_words(shared_rows)),
        rows(take_words(slots)),
        tiles(take_words(2 * slots)),
        tile_slots(take_words(slots + std::min(slots, args.routed.experts) * kMostTileRows)),
        finished_items(take_words(slots + shared_rows)),
        token_scales(take_words(args.tokens)),
        activated_scales(take_words(slots + shared_rows)),
        counts(take_words(slots != 0 ? 3 : 0)) {}

  std::int64_t slots;
  std::int64_t shared_rows;
  std::int64_t results;  // before that, any tokens in E4M3
  std::int64_t activated;
  std::int64_t shared_activated;
  std::int64_t ids;  // this and the next are the router's
  std::int64_t weights;
  std::int64_t shared_weights;
  std::int64_t rows;
  std::int64_t tiles;
  std::int64_t tile_slots;
  std::int64_t finished_items;
  std::int64_t token_scales;
  std::int64_t activated_scales;
  std::int64_t counts;
};

void check_experts(const MoeBlockArgs& args) {
  const PackedExperts& shared = args.shared;
  check_activation(args.act);
  moe_experts::check_packed(args.routed);
  if (args.routed.no_gate != (args.act.activation == Activation::relu2))
    refuse("activation", "must be relu2 if, and only if, the experts have no gate");
  if (args.quantize_activations && args.routed.weights > WeightFormat::fp8_channel)
    refuse("quantize_activations", "needs weights of fp8_block or fp8_channel");
  if (shared.experts == 0) {
    if (shared.data != nullptr) refuse("shared.experts", "must be 1 for a shared expert, not 0");
    if (args.shared_gate != nullptr) refuse("shared_gate", "needs a shared expert");
    return;
  }
  check_range("shared.experts", shared.experts, 1, 1);
  moe_experts::check_packed(shared, "shared.");
  if (shared.hidden != args.routed.hidden || shared.token_type != args.routed.token_type ||
      shared.no_gate != args.routed.no_gate)
    refuse("shared",
           "must have the hidden size, the token type and the kind of activation of the routed experts");
  if (args.top_k == kernels::moe_routing::kMostTopK)
    refuse("top_k", "must be below {} with a shared expert", args.top_k);
}

struct BlockBinding {
  SortParams sort;
  ExpertsParams experts;
  CombineParams combine;
};

class BlockCall : public DeclaredCall<BlockCall, MoeBlockArgs, BlockBinding> {
 public:
  BlockCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args), map_(args) {
    check_experts(args);
    args_.workspace_bytes = map_.checked_against(args.workspace_bytes, "moe_block");
    args_.batch_invariant |= engine.settings().batch_invariant;
    check_expert_map(args, Nulls::refused);
    check(args_, Nulls::refused);
    check_range("x_row_stride", args_.x_row_stride, 0, INT32_MAX);  // so that it fits 32 bits in bytes
    if (moe_layer::has_router(args)) check_router(moe_layer::route_of(args_, args.routed.experts));
    if (args.tokens == 0) return;
    FeatureValues values = moe_layer::features_of(args);
    const Program& program = moe_layer::choose_program(engine, values, launch);
    routing_ = moe_layer::routing_of(program, values);
    Launch routed = launch;
    routed.program = {};
    const moe_layer::PackedSteps steps(program, values);
    if (routing_ == Routing::apart)
      route_.emplace(engine, moe_layer::route_of(args_, args.routed.experts), routed, Nulls::allowed);
    plan_sort(engine, steps.sort, routed);
    combine_.emplace(engine, steps.combine, routed, Nulls::allowed);
    plan_products(engine, steps.products, values[moe_layer::kValidRows], routed);
    if (steps.quantize) plan_quantize(engine, *steps.quantize, routed);
  }

  void bind(Args args, BlockBinding& binding) const;

  void launch(const BlockBinding& binding, const Launch& launch) const {
    if (route_) launch_bound(*route_, binding.sort.router, step_of(launch, true, false));
    launch_bound(sort_, binding.sort, step_of(launch, !route_, false));
    if (quantize_.kernel != nullptr) {
      launch_quantized(binding, step_of(launch, false, false));
    } else {
      kernel->launch(grid, &binding.experts, step_of(launch, false, false));
    }
    launch_bound(*combine_, binding.combine, step_of(launch, false, true));
  }

 private:
  void plan_sort(Engine& engine, const FeatureValues& features, const Launch& launch) {
    Shape shape(engine, kDefinition, features, launch);
    sort_.select(engine, shape.op, shape.given, shape.values, launch);
    const auto blocks = [&](std::int64_t useful) {
      return sort_.device->persistent_blocks(sort_.build, useful, launch);
    };
    sorting_blocks_ =
        routing_ == Routing::in_dispatch ? 1 : blocks(parts_of(map_.slots, kSortedSlotsPerBlock));
    sort_.grid = {sorting_blocks_};
    if (args_.shared_gate != nullptr)
      sort_.grid.x += blocks(parts_of(args_.tokens * 32, sort_.build.threads));
  }

  void plan_products(Engine& engine, const FeatureValues& features, double valid_rows, const Launch& launch) {
    Shape shape(engine, moe_experts::kDefinition, features, launch);
    route(shape);
    const double sms = args_.batch_invariant ? device->environment().sm_count
                                             : device->persistent_blocks(build, INT32_MAX, launch);
    tiling_ = moe_experts::tile_products(
        args_, valid_rows,
        {shape.op.launch_params[kernel->program().index], static_cast<u32>(build.shared_bytes), sms});
    const std::int64_t routed_tiles =
        std::min(map_.slots, map_.slots / tiling_.schedule.tile_rows + args_.routed.experts);
    std::int64_t items = 0;
    for (u32 index = 0; index < kProducts; ++index)
      items += (index % 2 == 0 ? tiling_.schedule.shared_tiles : routed_tiles) *
               tiling_.products[index].column_tiles;
    if (items > INT32_MAX) refuse("tokens", "are too many for one call with such experts");
    use_blocks(items, launch);
  }

  void plan_quantize(Engine& engine, const FeatureValues& features, const Launch& launch) {
    Shape shape(engine, moe_experts::kDefinition, features, launch);
    quantize_.select(engine, shape.op, shape.given, shape.values, launch);
    quantize_.grid = {device->persistent_blocks(quantize_.build,
                                                parts_of(map_.slots * 32, quantize_.build.threads), launch)};
  }

  void launch_quantized(const BlockBinding& binding, const Launch& launch) const;

  BlockWorkspace map_;
  Routing routing_ = Routing::none;
  std::optional<RouteCall> route_;
  RoutedCall sort_;
  RoutedCall quantize_;
  u32 sorting_blocks_ = 0;
  ExpertsParams tiling_{};
  std::optional<CombineCall> combine_;
};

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

void BlockCall::bind(Args args, BlockBinding& binding) const {
  const Workspace workspace{args.workspace};
  const bool fp16 = args.routed.token_type == InputType::fp16;
  const bool gated = args.shared_gate != nullptr;
  SortParams& sort = binding.sort;
  moe_layer::bind_router(args, args.routed.experts, workspace.at(map_.ids), workspace.at<float>(map_.weights),
                         sort.router);

  ExpertsParams& experts = binding.experts = tiling_;
  Schedule& schedule = experts.schedule;
  schedule.tickets = workspace.at<u32>(map_.counts);
  schedule.routed_tiles = schedule.tickets + 2;
  schedule.tiles = workspace.at<RowTile>(map_.tiles);
  schedule.slots = workspace.at<u32>(map_.tile_slots);
  schedule.finished_items = workspace.at<u32>(map_.finished_items);
  experts.gating = gating_of(args.act);
  Product* const products = experts.products;
  u16* const results = workspace.at<u16>(map_.results);
  bind_products(args, args.routed, workspace.at<u16>(map_.activated), results, products[kGateUp],
                products[kDown]);
  products[kGateUp].slots_per_row = static_cast<u32>(args.top_k);
  if (args.weights_on_input) products[kGateUp].slot_weights = std::exchange(args.topk_weights, nullptr);
  if (args.shared.experts != 0) {
    bind_products(args, args.shared, workspace.at<u16>(map_.shared_activated),
                  results + map_.slots * args.routed.hidden, products[kSharedGateUp], products[kSharedDown]);
  }

  DispatchCall::bind({.tokens = args.tokens,
                      .hidden = args.routed.hidden,
                      .experts = args.routed.experts,
                      .top_k = args.top_k,
                      .x = args.x,
                      .topk_ids = args.topk_ids,
                      .rows = workspace.at<std::int32_t>(map_.rows),
                      .id_type = args.id_type,
                      .alignment = schedule.tile_rows,
                      .x_row_stride = args.x_row_stride,
                      .status = args.status,
                      .expert_map = args.expert_map,
                      .global_experts = args.global_experts},
                     sort.dispatch);
  sort.schedule = schedule;
  sort.shared_gate = static_cast<const u16*>(args.shared_gate);
  sort.shared_weights = gated ? workspace.at<float>(map_.shared_weights) : nullptr;
  sort.sorting_blocks = sorting_blocks_;
  sort.routes = routing_ == Routing::in_dispatch;
  sort.fp16 = fp16;

  MoeCombineArgs combine = combine_->args();
  combine.m = map_.slots + map_.shared_rows;
  combine.d = results;
  combine.rows = sort.dispatch.rows;
  combine.topk_weights = args.topk_weights;
  combine.out = args.out;
  combine.out_row_stride = args.out_row_stride;
  CombineCall::bind(combine, binding.combine);
  binding.combine.has_shared = args.shared.experts != 0;
  binding.combine.fp16 = fp16;
  binding.combine.shared_weights = sort.shared_weights;
}

// A row's scale needs all of its columns, so the quantiser runs before each side of the activation.
void BlockCall::launch_quantized(const BlockBinding& binding, const Launch& launch) const {
  const Workspace workspace{args_.workspace};
  // Points the product at the codes, and gives the quantiser's job.
  const auto quantized = [&](Product& product, std::int64_t rows, std::int64_t codes, u32 stride,
                             float* scales) {
    const Rows job{.in = product.in,
                   .out = workspace.at<u8>(codes),
                   .scales = scales,
                   .live = nullptr,
                   .in_stride_bytes = product.in_stride_bytes,
                   .out_stride_bytes = stride,
                   .rows = static_cast<u32>(rows),
                   .columns = product.in_bytes / 2};
    product.in = job.out;
    product.in_scales = scales;
    product.in_stride_bytes = stride;
    product.in_bytes = job.columns;
    return job;
  };
  for (const u32 first : {kSharedGateUp, kSharedDown}) {
    ExpertsParams experts = binding.experts;
    Product& shared = experts.products[first];
    Product& routed = experts.products[first + 1];
    QuantizeParams quantize{{}, binding.sort.fp16};
    if (first == kSharedGateUp) {
      for (Product* product : {&shared, &routed}) {
        quantize.matrices[0] =
            quantized(*product, args_.tokens, map_.results, static_cast<u32>(args_.routed.hidden),
                      workspace.at<float>(map_.token_scales));
      }
    } else {
      float* const scales = workspace.at<float>(map_.activated_scales);
      quantize.matrices[0] = quantized(routed, map_.slots, map_.activated, routed.in_stride_bytes, scales);
      quantize.matrices[0].live = binding.sort.dispatch.rows;
      quantize.matrices[1] = quantized(shared, map_.shared_rows, map_.shared_activated,
                                       shared.in_stride_bytes, scales + map_.slots);
      ++experts.schedule.tickets;
    }
    for (const u32 other : {0U, 1U}) experts.products[kSharedDown - first + other].column_tiles = 0;
    launch_bound(quantize_, quantize, launch);
    kernel->launch(grid, &experts, launch);
  }
}

}  // namespace
}  // namespace ingot::ops::moe

namespace ingot {

void moe_block(Runtime& runtime, const MoeBlockArgs& args, const Launch& launch) {
  ops::run<ops::moe::BlockCall>(runtime, args, launch);
}

std::int64_t moe_block_workspace_bytes(const MoeBlockArgs& args) {
  ops::check_values(args);
  return ops::moe::BlockWorkspace(args).bytes;
}

}  // namespace ingot
