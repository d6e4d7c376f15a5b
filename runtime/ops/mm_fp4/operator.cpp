#include "runtime/ops/mm_fp4/operator.h"

#include <cmath>

#include "runtime/ops/fp4_scales.h"

namespace ingot::ops::mm_fp4 {
namespace {

// In the order of LaunchParams.
constexpr std::array<std::string_view, 5> kLaunchParams = {"DESIGN", "TILE_M", "TILE_N", "FP16",
                                                           "SPLIT_SLABS"};
constexpr std::array kCosts = {Cost{"exchange"}, Cost{"second_exchange"}, Cost{"busy_percent", 100},
                               Cost{"cluster_exchange"}};
static_assert(kCosts.size() <= kMostCosts);

void complete_features(FeatureValues& values) {
  check_whole_blocks(static_cast<Fp4Format>(values[kFormat]), static_cast<std::int64_t>(values[kK]));
  values[kTiles] = std::ceil(values[kM] / 128) * std::ceil(values[kN] / 256);
}

void check_layouts(const MmFp4Args& args) {
  check_size("a", args.m, args.k);
  check_size("b", args.n, args.k);
  check_size("d", args.m, args.n);
  if (args.activations == Activations::fp4) {
    check_fp4_scales("a.scale_layout", "a.scale_bytes", args.format, args.a.scale_layout, args.m, args.k,
                     args.a.scale_bytes);
  } else if (args.a.scale_layout != Fp4ScaleLayout::unstated) {
    refuse("a.scale_layout", "is only for FP4 activations");
  }
  check_fp4_scales("b.scale_layout", "b.scale_bytes", args.format, args.b.scale_layout, args.n, args.k,
                   args.b.scale_bytes);
  if (args.d_row_stride > args.n && args.d_row_stride % 8 != 0)
    refuse("d_row_stride", "must be a multiple of 8 elements (16 bytes), not {}", args.d_row_stride);
}

}  // namespace

const OperatorDefinition kDefinition = {"kernels/mm_fp4/manifest.json",
                                        "routes/mm_fp4.json",
                                        complete_features,
                                        kLaunchParams,
                                        true,
                                        &Settings::mm_fp4_backend,
                                        nullptr,
                                        kCosts};

void check_size(std::string_view name, std::int64_t rows, std::int64_t columns) {
  if (rows * columns > std::int64_t{1} << 35)
    refuse(name, "must have at most 2^35 values, not {} x {}", rows, columns);
}

FeatureValues features_of(const MmFp4Args& args) {
  return features_from(args.m, args.n, args.k, args.format, args.activations, args.output_type, args.backend,
                       args.batch_invariant);
}

Call::Call(Engine& engine, const Args& args, const Launch& launch, Nulls nulls, bool sizing)
    : DeclaredCall(args) {
  args_.batch_invariant |= engine.settings().batch_invariant;
  Shape shape(engine, kDefinition, features_of(args_), launch);
  check_layouts(args);
  // Only what the program needs of the workspace counts as written, and that is not known yet.
  args_.workspace_bytes = 0;
  check(args_, nulls);
  if (!sizing) check_range("workspace_bytes", args.workspace_bytes, 0, INT64_MAX);
  if (args.m == 0) return;
  problem_ = {{static_cast<u32>(args.m), static_cast<u32>(args.n), static_cast<u32>(args.k)},
              args.format == Fp4Format::mxfp4,
              args.activations,
              bound(),
              args_.batch_invariant};

  route(shape);
  const Design design = design_of(shape);
  const Demands demands = std::visit([](const auto& each) { return each.demands(); }, design);
  parts_.take(demands.scratch_bytes);
  const auto conversion = [&](Conversion::Side side) {
    return Conversion(*device, shape.op, problem_, side, demands, launch, parts_);
  };
  steps_ = Steps{design, conversion(Conversion::Side::a), conversion(Conversion::Side::b)};
  if (sizing || workspace_bytes() == 0) return;
  if (args.workspace_bytes < workspace_bytes()) {
    refuse("workspace_bytes", "must be at least {} for {}, not {}; mm_fp4_workspace_bytes() gives that",
           workspace_bytes(), kernel->program().id, args.workspace_bytes);
  }
  args_.workspace_bytes = workspace_bytes();
  check(args_, nulls);
}

Call::Design Call::design_of(const Shape& shape) const {
  const Operator& op = shape.op;
  const Launch& launch = shape.launch;
  const Costs costs = costs_of(shape);
  const auto cost = [&](std::size_t index) { return static_cast<u32>(costs.values[index]); };
  const std::vector<int>& values = op.launch_params[kernel->program().index];
  const LaunchParams params{static_cast<LaunchParams::Design>(values[0]),
                            static_cast<u32>(values[1]),
                            static_cast<u32>(values[2]),
                            values[3] != 0,
                            static_cast<u32>(values[4]),
                            cost(0),
                            cost(1),
                            cost(2),
                            cost(3)};
  if (kernel->program().library) return LibraryMatmul(*this, op, problem_, params, launch);
  if (params.design == LaunchParams::Design::few_rows) return FewRows(*this, problem_, params, launch);
  if (params.design == LaunchParams::Design::some_rows) return SomeRows(*this, problem_, params, launch);
  if (params.design == LaunchParams::Design::many_rows) return ManyRows(*this, problem_, params, launch);
  if (params.design == LaunchParams::Design::weight_only)
    return WeightOnly(*this, op, problem_, params, launch);
  return BlockScaled(*this, problem_, params, launch);
}

void Call::bind(const Args& args, Operands& operands) {
  const auto operand = [&](const Fp4Operand& given) {
    const bool scaled = given.scale_layout != Fp4ScaleLayout::unstated;
    return Operand{static_cast<const u8*>(given.data), static_cast<u64>(given.row_bytes),
                   static_cast<const u8*>(given.scales),
                   scaled ? scale_map(args.format, given.scale_layout, args.k) : kernels::Fp4ScaleMap{}};
  };
  operands = {operand(args.a),
              operand(args.b),
              {static_cast<u8*>(args.d), static_cast<u64>(args.d_row_stride) * 2, args.alpha,
               args.output_type == InputType::fp16},
              static_cast<u8*>(args.workspace)};
}

void Call::launch(const Operands& operands, const Launch& launch) const {
  u8* const workspace = operands.scratch;
  // The tokens go last: see sm90_many_rows.cuh. A library's kernel may read before it waits.
  const bool a = steps_->a.launches();
  const bool b = steps_->b.launches();
  const bool library = kernel->program().library.has_value();
  Launch conversion = launch;
  conversion.release_early = false;
  Converted converted{operands, operands};
  converted.b = steps_->b.run(operands.b, workspace, step_of(conversion, true, library && !a));
  converted.a = steps_->a.run(operands.a, workspace, step_of(conversion, !b, library));
  std::visit([&](const auto& design) { design.launch(converted, step_of(launch, !a && !b, true)); },
             steps_->design);
}

}  // namespace ingot::ops::mm_fp4

namespace ingot {

void mm_fp4(Runtime& runtime, const MmFp4Args& args, const Launch& launch) {
  ops::run<ops::mm_fp4::Call>(runtime, args, launch);
}

std::int64_t mm_fp4_workspace_bytes(Runtime& runtime, const MmFp4Args& args, const Launch& launch) {
  return ops::mm_fp4::Call(engine_of(runtime), args, launch, Nulls::allowed, true).workspace_bytes();
}

PreparedMmFp4 prepare_mm_fp4(Runtime& runtime, const MmFp4Args& args, const Launch& launch) {
  return ops::prepare<ops::mm_fp4::Call>(runtime, args, launch);
}

}  // namespace ingot
