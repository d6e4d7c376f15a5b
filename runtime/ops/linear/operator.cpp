// Checks and routes a dense layer, and launches its kernels.
#include "runtime/ops/linear/operator.h"

#include <cmath>

#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/linear/plans.h"
#include "runtime/ops/linear/steps.h"
#include "runtime/ops/linear/tiling.h"
#include "runtime/ops/mm_fp4/operator.h"
#include "runtime/ops/norm.h"

namespace ingot::ops::linear {
namespace {

constexpr std::array<std::string_view, 1> kLaunchParams = {"WIDTH"};

void complete_features(FeatureValues& values) {
  const auto weights = static_cast<WeightFormat>(static_cast<int>(values[kWeights]));
  const bool saved_fp8 = weights <= WeightFormat::fp8_channel && values[kType] == 0;
  const bool fp4 = (weights == WeightFormat::mxfp4 || weights == WeightFormat::nvfp4) && values[kPlain] != 0;
  const Packing usual = saved_fp8 || weights == WeightFormat::bf16 ? Packing::off
                        : fp4                                      ? Packing::fp4
                                                                   : Packing::on;
  if (std::isnan(values[kPacked])) values[kPacked] = static_cast<int>(usual);
  values[kQuantized] = saved_fp8 && values[kPacked] == 0 ? 1 : 0;
  values[kInputs] = values[kM] * values[kK];
  values[kTiles] = std::ceil(values[kM] / 128) * std::ceil(values[kN] / 128);
}

void check_types(const LinearArgs& args) {
  const bool fp8 = args.weight_type == InputType::e4m3;
  if (fp8 ? args.type != InputType::bf16 : args.weight_type != args.type)
    refuse("weight", "must have the type of 'x', or be E4M3 for BF16");
  if (args.out_type != args.type && args.out_type != InputType::fp32)
    refuse("out", "must have the type of 'x', or be FP32");
  if (args.scaling != WeightScaling::block && !fp8) refuse("scaling", "is only for weights in E4M3");
  if (args.scaling == WeightScaling::channel && args.n % 16 != 0)
    refuse("n", "must be a multiple of 16 with a scale for each row, not {}", args.n);
  if (args.x_in_fp8 && (!fp8 || args.norm.gamma != nullptr))
    refuse("x", "can be in E4M3 only for weights in E4M3, and with no norm");
}

void check_norm(const LinearNorm& norm) {
  check_norm_settings(norm.eps, norm.weight_bias);
  if (norm.gamma == nullptr &&
      (norm.residual != nullptr || norm.residual_out != nullptr || norm.norm_out != nullptr))
    refuse("gamma", "must be given with 'residual', 'residual_out' or 'norm_out'");
}

void launch_layer(Engine& engine, Layer& layer, const Launch& launch) {
  layer.batch_invariant |= engine.settings().batch_invariant;
  Shape shape(engine, kDefinition,
              features_from(layer.m, layer.n, layer.k, layer.weights, layer.type, layer.batch_invariant,
                            layer.plain(), layer.norm.gamma != nullptr, layer.packing()),
              launch);
  if (layer.m == 0) return;
  engine.record(shape.op, shape.given, shape.values);
  Device& device = engine.device(launch.device);
  const Program& program = engine.choose(device, shape.op, shape.values, launch.program);
  const auto call_of = [&](const Program& its_program) {
    const Kernel& kernel = device.kernel(shape.op, its_program);
    return RoutedCall{&device, &kernel, kernel.build(), {}};
  };
  const ContextScope scope = device.enter(launch.stream);
  if (program.needs.empty()) {
    RoutedCall few_rows = call_of(program);
    return launch_bound(few_rows, plan_few_rows(layer, few_rows, launch), launch);
  }

  const bool grouped = !program.steps.empty() && !layer.fp4;
  RoutedCall prologue;
  kernels::linear::PrologueParams before{};
  if (grouped || layer.norm.gamma != nullptr || layer.map.quantizes) {
    prologue = call_of(shape.op.manifest.programs[program.needs.front()]);
    before = plan_prologue(layer, prologue, launch);
  }
  const auto launch_both = [&](const auto& product, const auto& binding) {
    if (prologue.kernel != nullptr) launch_bound(prologue, before, step_of(launch, true, false));
    launch_bound(product, binding, step_of(launch, prologue.kernel == nullptr, true));
  };
  if (program.steps.empty()) {
    RoutedCall tiles = call_of(program);
    const auto most_width = static_cast<u32>(shape.op.launch_params[program.index].front());
    const Costs costs = route_costs(shape.op.cost_rules, device.environment(), shape.values);
    return launch_both(tiles, plan_tiles(layer, most_width, costs, tiles, launch));
  }
  if (layer.fp4) {
    const mm_fp4::Call product(engine, fp4_product(layer), unpinned(launch));
    return launch_both(product, product.bound());
  }
  const grouped_fp8_gemm::Call product(engine, grouped_product(layer, before.indptr), unpinned(launch));
  launch_both(product, product.bound());
}

template <class Args>
void run_layer(Runtime& runtime, Args args, std::string_view name, std::int64_t product_bytes,
               const Launch& launch) {
  check_norm(args.norm);
  Layer layer(args);
  const WorkspaceParts all{layer.map.bytes + product_bytes};
  layer.workspace_bytes = args.workspace_bytes = all.checked_against(args.workspace_bytes, name);
  check_operands(args, Nulls::refused);
  layer.x_row_stride = args.x_row_stride;  // the check has filled in their defaults
  layer.out_row_stride = args.out_row_stride;
  launch_layer(engine_of(runtime), layer, launch);
}

}  // namespace

const OperatorDefinition kDefinition = {.manifest = "kernels/linear/manifest.json",
                                        .table = "routes/linear.json",
                                        .complete_features = complete_features,
                                        .launch_params = kLaunchParams,
                                        .partial = true,
                                        .features_of_steps = features_of_steps,
                                        .costs = kCosts};

}  // namespace ingot::ops::linear

namespace ingot {

void linear(Runtime& runtime, const LinearArgs& args, const Launch& launch) {
  ops::check_values(args);
  ops::linear::check_types(args);
  ops::linear::run_layer(runtime, args, "linear", 0, launch);
}

std::int64_t linear_workspace_bytes(const LinearArgs& args) {
  ops::check_values(args);
  return ops::linear::Layer(args).map.bytes;
}

void packed_linear(Runtime& runtime, const PackedLinearArgs& args, const Launch& launch) {
  ops::check_values(args);
  ops::linear::run_layer(runtime, args, "packed_linear",
                         ops::linear::fp4_workspace_bytes(runtime, args, launch), launch);
}

std::int64_t packed_linear_workspace_bytes(Runtime& runtime, const PackedLinearArgs& args,
                                           const Launch& launch) {
  ops::check_values(args);
  return ops::linear::Layer(args).map.bytes + ops::linear::fp4_workspace_bytes(runtime, args, launch);
}

}  // namespace ingot
