#include "runtime/ops/moe/layer_route.h"

#include <algorithm>
#include <numeric>

#include "runtime/ops/activation.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/moe/packed.h"

namespace ingot::ops::moe_layer {
namespace {

GroupLayout layout_of(const MoeLayerArgs& args) {
  return args.alignment == 0 ? GroupLayout::indptr : GroupLayout::contiguous;
}

// With no hint, as if the choices were spread evenly over the ranks.
std::int64_t valid_rows_of(const auto& args, std::int64_t experts) {
  return args.valid_rows.value_or(kernels::ceil_div(
      args.tokens * args.top_k * experts, std::clamp<std::int64_t>(args.global_experts, experts, INT32_MAX)));
}

FeatureValues with_valid_rows(FeatureValues values, const auto& args, std::int64_t experts) {
  if (args.valid_rows || args.global_experts > experts)
    values[kValidRows] = static_cast<double>(valid_rows_of(args, experts));
  return values;
}

std::int64_t size_in(const FeatureValues& completed, FeatureIndex feature) {
  return static_cast<std::int64_t>(completed[feature]);
}

MoeRouter router_in(const FeatureValues& completed) {
  return {.scoring = completed[kRouter] != 0 ? Scoring::softmax : Scoring::none};
}

MoeDispatchArgs dispatch_of(const MoeLayerArgs& args) {
  MoeDispatchArgs dispatch{.tokens = args.tokens,
                           .hidden = args.hidden,
                           .experts = args.experts,
                           .top_k = args.top_k,
                           .id_type = has_router(args) ? ExpertIdType::int32 : args.id_type,
                           .layout = layout_of(args),
                           .alignment = args.alignment,
                           .scale_format = args.scale_format,
                           .x_row_stride = args.x_row_stride,
                           .global_experts = args.global_experts,
                           .x_type = args.x_type};
  dispatch.m = moe::most_rows(dispatch);
  return dispatch;
}

GroupedFp8GemmArgs product_of(const MoeLayerArgs& args, std::int64_t m, std::int64_t n, std::int64_t k) {
  GroupedFp8GemmArgs product{.m = m,
                             .n = n,
                             .k = k,
                             .groups = args.experts,
                             .valid_rows = valid_rows_of(args, args.experts),
                             .b_scale_layout = args.weight_scale_layout,
                             .scale_format = args.scale_format,
                             .b_scales_per_row = args.weight_scales_per_row,
                             .layout = layout_of(args),
                             .batch_invariant = args.batch_invariant};
  if (args.alignment != 0) product.alignment = args.alignment;
  return product;
}

void complete_features(FeatureValues& values) {
  values[kSlots] = values[kTokens] * values[kTopK];
  if (std::isnan(values[kValidRows])) values[kValidRows] = values[kSlots];
  values[kRowsPerExpert] = values[kValidRows] / values[kExperts];
  const MoeLayerArgs args = arguments_of(values);
  if (std::isnan(values[kPacked])) {
    const bool fits_moe_layer = values[kWeights] == 0 && args.act.activation != Activation::relu2 &&
                                args.intermediate % 128 == 0 && values[kType] == 0 &&
                                values[kSharedIntermediate] == 0;
    values[kPacked] = fits_moe_layer ? 0 : 1;
  }
  const double activated = values[kTopK] * values[kIntermediate] + values[kSharedIntermediate];
  values[kInputBytes] =
      values[kTokens] * std::max(values[kHidden], activated) * (values[kPacked] != 0 ? 2 : 1);
  dispatch_of(args);  // refuses an alignment that gives too many rows
}

std::vector<FeatureValues> features_of_steps(const Program& program, const FeatureValues& completed) {
  if (decodes(program)) {
    const FeatureValues both = features_from(completed[kPacked], completed[kType]);
    return {both, both};
  }
  const StepArguments steps(arguments_of(completed));
  const Routing routing = routing_of(program, completed);
  std::vector<FeatureValues> features;
  if (completed[kPacked] != 0) {
    const PackedSteps packed(program, completed);
    features = {packed.sort, packed.products, moe::features_of(packed.combine)};
    if (packed.quantize)
      features.insert(features.begin() + 1, {*packed.quantize, packed.products, *packed.quantize});
  } else {
    features = {moe::features_of(steps.dispatch), grouped_fp8_gemm::features_of(steps.gate_up),
                grouped_fp8_gemm::features_of(steps.down), moe::features_of(steps.combine)};
  }
  if (routing == Routing::apart) features.insert(features.begin(), moe::features_of(steps.route));
  return features;
}

}  // namespace

const OperatorDefinition kDefinition = {.manifest = "kernels/moe_layer/manifest.json",
                                        .table = "routes/moe_layer.json",
                                        .complete_features = complete_features,
                                        .partial = true,
                                        .features_of_steps = features_of_steps};

FeatureValues features_of(const MoeLayerArgs& args) {
  return with_valid_rows(
      features_from(args.tokens, args.experts, args.top_k, args.hidden, args.intermediate,
                    WeightFormat::fp8_block, activation_of(args.act), args.scale_format, args.alignment,
                    args.batch_invariant, has_router(args), InputType::bf16, 0),
      args, args.experts);
}

FeatureValues features_of(const MoeBlockArgs& args) {
  const PackedExperts& routed = args.routed;
  return with_valid_rows(
      features_from(args.tokens, routed.experts, args.top_k, routed.hidden, routed.intermediate,
                    routed.weights, activation_of(args.act), 0, 0, args.batch_invariant, has_router(args),
                    routed.token_type, args.shared.experts * args.shared.intermediate, true,
                    args.quantize_activations && moe_experts::fits_fp8_mma(routed) &&
                        (args.shared.experts == 0 || moe_experts::fits_fp8_mma(args.shared))),
      args, routed.experts);
}

MoeLayerArgs arguments_of(const FeatureValues& completed) {
  const auto size = [&](FeatureIndex feature) { return size_in(completed, feature); };
  return {.tokens = size(kTokens),
          .hidden = size(kHidden),
          .intermediate = size(kIntermediate),
          .experts = size(kExperts),
          .top_k = size(kTopK),
          .scale_format = static_cast<ScaleFormat>(size(kScales)),
          .alignment = size(kAlignment),
          .valid_rows = size(kValidRows),
          .batch_invariant = size(kBatchInvariant) != 0,
          .router = router_in(completed),
          .act = usual_settings(static_cast<Activation>(size(kActivation)))};
}

MoeBlockArgs block_arguments_of(const FeatureValues& completed) {
  const MoeLayerArgs layer = arguments_of(completed);
  const auto weights = static_cast<WeightFormat>(size_in(completed, kWeights));
  const auto experts_of = [&](std::int64_t count, std::int64_t intermediate) {
    if (intermediate == 0) return PackedExperts{};
    // As checkpoints have them, or as tensor parallelism cuts those.
    const std::int64_t block = std::gcd(intermediate, 128);
    PackedExperts experts{.weights = weights,
                          .token_type = static_cast<InputType>(size_in(completed, kType)),
                          .experts = count,
                          .hidden = layer.hidden,
                          .intermediate = intermediate,
                          .group_size = weights == WeightFormat::fp8_block ? block
                                        : weights == WeightFormat::int4    ? 32
                                                                           : 0,
                          .no_gate = layer.act.activation == Activation::relu2};
    experts.expert_bytes = packed_expert_bytes(experts);
    return experts;
  };
  return {.tokens = layer.tokens,
          .top_k = layer.top_k,
          .routed = experts_of(layer.experts, layer.intermediate),
          .shared = experts_of(1, size_in(completed, kSharedIntermediate)),
          .act = layer.act,
          .quantize_activations = completed[kQuantized] != 0,
          .router = layer.router,
          .valid_rows = layer.valid_rows,
          .batch_invariant = layer.batch_invariant};
}

bool decodes(const Program& program) { return program.steps.back().name == "down_combine"; }

Routing routing_of(const Program& program, const FeatureValues& completed) {
  if (completed[kRouter] == 0) return Routing::none;
  return program.steps.front().name == "route" ? Routing::apart : Routing::in_sort;
}

bool gathers(const Program& program) {
  return std::ranges::any_of(program.steps, [](const auto& step) { return step.name == "gather_gate_up"; });
}

PackedSteps::PackedSteps(const Program& program, const FeatureValues& completed)
    : sort(features_from(moe::Job::sort, completed[kTokens], completed[kHidden], completed[kTopK])),
      combine{.tokens = size_in(completed, kTokens),
              .hidden = size_in(completed, kHidden),
              .top_k = size_in(completed, kTopK)} {
  using moe_experts::Job;
  const auto type = static_cast<InputType>(size_in(completed, kType));
  const std::string_view last = program.steps.rbegin()[1].name;
  products = moe_experts::features_of(last == "few_rows"    ? Job::few_rows
                                      : last == "many_rows" ? Job::many_rows
                                                            : Job::many_fp8_rows,
                                      type);
  if (last == "down") quantize = moe_experts::features_of(Job::quantize, type);
}

StepArguments::StepArguments(const MoeLayerArgs& args)
    : route(route_of(args, args.experts)),
      dispatch(dispatch_of(args)),
      gate_up(product_of(args, dispatch.m, 2 * args.intermediate, args.hidden)),
      down(product_of(args, dispatch.m, args.hidden, args.intermediate)),
      combine{.tokens = args.tokens,
              .hidden = args.hidden,
              .top_k = args.top_k,
              .m = dispatch.m,
              .out_row_stride = args.out_row_stride} {
  gate_up.epilogue = Epilogue::swiglu;
  gate_up.act = args.act;
  gate_up.d_scale_layout = down.a_scale_layout = ScaleLayout::mn_major;
  gate_up.d_scale_stride = down.a_scale_stride = (dispatch.m + 3) / 4 * 4;
}

const Program& choose_program(Engine& engine, FeatureValues& values, const Launch& launch) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  const FeatureValues given = values;
  if (engine.settings().batch_invariant) values[kBatchInvariant] = 1;
  op.check_and_complete(values);
  engine.record(op, given, values);
  return engine.choose(engine.device(launch.device), op, values, launch.program);
}

}  // namespace ingot::ops::moe_layer
