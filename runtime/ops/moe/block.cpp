// The plan of a block of packed experts: the router if it runs apart, the sort, both products, and the
// combine; or two launches of the decode kernel, which does all of those. Tokens in FP8 are widened first.
#include <variant>

#include "runtime/ops/activation.h"
#include "runtime/ops/moe/block_binding.h"
#include "runtime/ops/moe/decode.h"
#include "runtime/ops/moe/layer_route.h"

namespace ingot::ops::moe {
namespace {

using namespace kernels::moe_experts;
using moe_layer::Routing;

// One warp of a block places its slots, so more blocks finish sooner.
constexpr std::int64_t kSortedSlotsPerBlock = 128;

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

using EitherBinding = std::variant<BlockBinding, moe_decode::Binding>;

class BlockCall : public DeclaredCall<BlockCall, MoeBlockArgs, EitherBinding> {
 public:
  BlockCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args), map_(args) {
    check_experts(args);
    args_.workspace_bytes = map_.checked_against(args.workspace_bytes, "moe_block");
    args_.batch_invariant |= engine.settings().batch_invariant;
    check_expert_map(args, Nulls::refused);
    check(args_, Nulls::refused);
    // So that the stride of the 16-bit tokens fits 32 bits in bytes.
    check_range("x_row_stride", args_.x_row_stride, 0, INT32_MAX);
    if (args.x_in_fp8) check_range("out_row_stride", args_.out_row_stride, 0, INT32_MAX);
    if (moe_layer::has_router(args)) check_router(moe_layer::route_of(args_, args.routed.experts));
    if (args.tokens == 0) return;
    FeatureValues values = moe_layer::features_of(args);
    const Program& program = moe_layer::choose_program(engine, values, launch);
    const Routing routing = moe_layer::routing_of(program, values);
    const Launch routed = unpinned(launch);
    if (args.x_in_fp8) {
      plan_rows(widen_, engine, moe_experts::features_of(moe_experts::Job::widen, args.routed.token_type),
                args.tokens * parts_of(args.routed.hidden, kWidenedColumns), routed);
    }
    if (moe_layer::decodes(program)) {
      static_cast<RoutedCall&>(*this) = decode_.emplace(engine, true, args.routed.token_type, routed);
      return;
    }
    const moe_layer::PackedSteps steps(program, values);
    Shape products(engine, moe_experts::kDefinition, steps.products, routed);
    route(products);
    planned_.sort.routes = routing == Routing::in_sort;
    if (routing == Routing::apart)
      route_.emplace(engine, moe_layer::route_of(args_, args.routed.experts), routed, Nulls::allowed);
    plan_sort(engine, steps.sort, routed);
    plan_products(products, values[moe_layer::kValidRows], routed);
    if (steps.quantize) plan_rows(quantize_, engine, *steps.quantize, map_.slots, routed);
    combine_.emplace(engine, steps.combine, routed, Nulls::allowed);
  }

  void bind(Args args, EitherBinding& binding) const {
    if (args.x_in_fp8) {
      args.x = args.out;
      args.x_row_stride = args.out_row_stride;
    }
    if (!decode_) return bind_block(args, map_, binding.emplace<BlockBinding>(planned_));
    const Workspace workspace{args.workspace};
    decode_->bind(args,
                  {{workspace.at(map_.activated), workspace.at(map_.shared_activated)},
                   workspace.at<float>(map_.shared_weights)},
                  binding.emplace<moe_decode::Binding>());
  }

  void launch(const EitherBinding& either, Launch launch) const {
    if (args_.x_in_fp8) {
      launch_bound(widen_, widening_of(args_), step_of(launch, true, false));
      launch = step_of(launch, false, true);
    }
    if (decode_) return decode_->launch(std::get<moe_decode::Binding>(either), launch);
    const auto& binding = std::get<BlockBinding>(either);
    const Launch between = step_of(launch, false, false);
    if (route_) launch_bound(*route_, binding.sort.router, step_of(launch, true, false));
    launch_bound(sort_, binding.sort, step_of(launch, !route_, false));
    if (quantize_.kernel == nullptr) {
      kernel->launch(grid, &binding.experts, between);
    } else {
      for (const ProductIndex first : {kSharedGateUp, kSharedDown}) {
        const QuantizedSide side(args_, map_, binding, first);
        launch_bound(quantize_, side.quantize, between);
        kernel->launch(grid, &side.experts, between);
      }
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
    planned_.sort.sorting_blocks =
        planned_.sort.routes ? 1 : blocks(parts_of(map_.slots, kSortedSlotsPerBlock));
    sort_.grid = {planned_.sort.sorting_blocks};
    if (args_.shared_gate != nullptr)
      sort_.grid.x += blocks(parts_of(args_.tokens * 32, sort_.build.threads));
  }

  void plan_products(const Shape& shape, double valid_rows, const Launch& launch) {
    const double sms = args_.batch_invariant ? device->environment().sm_count
                                             : device->persistent_blocks(build, INT32_MAX, launch);
    const ExpertsParams& tiling = planned_.experts = moe_experts::tile_products(
        args_, valid_rows,
        {shape.op.launch_params[kernel->program().index], static_cast<u32>(build.shared_bytes), sms});
    const std::int64_t routed_tiles =
        std::min(map_.slots, map_.slots / tiling.schedule.tile_rows + args_.routed.experts);
    std::int64_t items = 0;
    for (u32 index = 0; index < kProducts; ++index)
      items += (index % 2 == 0 ? tiling.schedule.shared_tiles : routed_tiles) *
               tiling.products[index].column_tiles;
    if (items > INT32_MAX) refuse("tokens", "are too many for one call with such experts");
    use_blocks(items, launch);
  }

  // A step that converts rows, with work for so many warps.
  static void plan_rows(RoutedCall& step, Engine& engine, const FeatureValues& features, std::int64_t warps,
                        const Launch& launch) {
    Shape shape(engine, moe_experts::kDefinition, features, launch);
    step.select(engine, shape.op, shape.given, shape.values, launch);
    step.grid = {
        step.device->persistent_blocks(step.build, parts_of(warps * 32, step.build.threads), launch)};
  }

  BlockWorkspace map_;
  BlockBinding planned_{};  // with no operands
  RoutedCall widen_;
  std::optional<moe_decode::Call> decode_;
  std::optional<RouteCall> route_;
  RoutedCall sort_;
  RoutedCall quantize_;
  std::optional<CombineCall> combine_;
};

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
