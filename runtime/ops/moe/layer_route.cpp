#include "runtime/ops/moe/layer_route.h"

#include <algorithm>

#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/moe/router.h"

namespace ingot::ops::moe_layer {
namespace {

GroupLayout layout_of(const MoeLayerArgs& args) {
  return args.alignment == 0 ? GroupLayout::indptr : GroupLayout::contiguous;
}

// With no hint, as if the choices were spread evenly over the ranks.
std::int64_t valid_rows_of(const MoeLayerArgs& args) {
  return args.valid_rows.value_or(
      kernels::ceil_div(args.tokens * args.top_k * args.experts,
                        std::clamp<std::int64_t>(args.global_experts, args.experts, INT32_MAX)));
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
                           .global_experts = args.global_experts};
  dispatch.m = moe::most_rows(dispatch);
  return dispatch;
}

GroupedFp8GemmArgs product_of(const MoeLayerArgs& args, std::int64_t m, std::int64_t n, std::int64_t k) {
  GroupedFp8GemmArgs product{.m = m,
                             .n = n,
                             .k = k,
                             .groups = args.experts,
                             .valid_rows = valid_rows_of(args),
                             .b_scale_layout = args.weight_scale_layout,
                             .scale_format = args.scale_format,
                             .b_scales_per_row = args.weight_scales_per_row,
                             .layout = layout_of(args),
                             .batch_invariant = args.batch_invariant};
  if (args.alignment != 0) product.alignment = args.alignment;
  return product;
}

void complete_features(FeatureValues& values) {
  if (std::isnan(values[kValidRows])) values[kValidRows] = values[kTokens] * values[kTopK];
  values[kRowsPerExpert] = values[kValidRows] / values[kExperts];
  dispatch_of(arguments_of(values));  // refuses an alignment that gives too many rows
}

std::vector<FeatureValues> features_of_steps(const Program& program, const FeatureValues& completed) {
  const StepArguments steps(arguments_of(completed));
  const Routing routing = routing_of(program);
  std::vector<FeatureValues> features = {
      moe::features_of(steps.dispatch, dispatch_job(routing)), grouped_fp8_gemm::features_of(steps.gate_up),
      grouped_fp8_gemm::features_of(steps.down), moe::features_of(steps.combine)};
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
  // A call has only the first of the manifest's weight formats and activations.
  FeatureValues values =
      features_from(args.tokens, args.experts, args.top_k, args.hidden, args.intermediate, 0, 0,
                    args.scale_format, args.alignment, args.batch_invariant, has_router(args));
  if (args.valid_rows || args.global_experts > args.experts)
    values[kValidRows] = static_cast<double>(valid_rows_of(args));
  return values;
}

MoeLayerArgs arguments_of(const FeatureValues& completed) {
  const auto size = [&](FeatureIndex feature) { return static_cast<std::int64_t>(completed[feature]); };
  return {.tokens = size(kTokens),
          .hidden = size(kHidden),
          .intermediate = size(kIntermediate),
          .experts = size(kExperts),
          .top_k = size(kTopK),
          .scale_format = static_cast<ScaleFormat>(size(kScales)),
          .alignment = size(kAlignment),
          .valid_rows = size(kValidRows),
          .batch_invariant = size(kBatchInvariant) != 0,
          .router = {.scoring = size(kRouter) != 0 ? Scoring::softmax : Scoring::none}};
}

Routing routing_of(const Program& program) {
  const std::string& first = program.steps.front().name;
  return first == "route" ? Routing::apart : first == "route_dispatch" ? Routing::in_dispatch : Routing::none;
}

MoeRouteArgs route_of(const MoeLayerArgs& args) {
  return {.tokens = args.tokens,
          .experts = args.global_experts != 0 ? args.global_experts : args.experts,
          .top_k = args.top_k,
          .router = args.router};
}

StepArguments::StepArguments(const MoeLayerArgs& args)
    : route(route_of(args)),
      dispatch(dispatch_of(args)),
      gate_up(product_of(args, dispatch.m, 2 * args.intermediate, args.hidden)),
      down(product_of(args, dispatch.m, args.hidden, args.intermediate)),
      combine{.tokens = args.tokens,
              .hidden = args.hidden,
              .top_k = args.top_k,
              .m = dispatch.m,
              .out_row_stride = args.out_row_stride} {
  gate_up.epilogue = Epilogue::swiglu;
  gate_up.d_scale_layout = down.a_scale_layout = ScaleLayout::mn_major;
  gate_up.d_scale_stride = down.a_scale_stride = (dispatch.m + 3) / 4 * 4;
}

const Program& choose_program(Engine& engine, const MoeLayerArgs& args, const Launch& launch) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  const FeatureValues given = features_of(args);
  FeatureValues values = given;
  if (engine.settings().batch_invariant) values[kBatchInvariant] = 1;
  op.check_and_complete(values);
  engine.record(op, given, values);
  return engine.choose(engine.device(launch.device), op, values, launch.program);
}

}  // namespace ingot::ops::moe_layer
