#include "runtime/ops/mm_fp4/operator.h"

#include <cmath>

#include "runtime/ops/mm_fp4/arguments.h"
#include "runtime/ops/mm_fp4/formats.h"

namespace ingot::ops::mm_fp4 {
namespace {

// In the order of LaunchParams.
constexpr std::array<std::string_view, 5> kLaunchParams = {"DESIGN", "TILE_M", "TILE_N", "FP16",
                                                           "SPLIT_SLABS"};

void complete_features(FeatureValues& values) {
  check_whole_blocks(static_cast<Fp4Format>(values[kFormat]), static_cast<std::int64_t>(values[kK]));
  values[kTiles] = std::ceil(values[kM] / 128) * std::ceil(values[kN] / 256);
}

FeatureValues features_of(const MmFp4Args& args, const Settings& settings) {
  check_enumerations(args);
  FeatureValues values = unknown_features();
  values[kM] = static_cast<double>(args.m);
  values[kN] = static_cast<double>(args.n);
  values[kK] = static_cast<double>(args.k);
  values[kFormat] = static_cast<int>(args.format);
  values[kActivations] = static_cast<int>(args.activations);
  values[kOutput] = static_cast<int>(args.output_type);
  values[kBackend] = static_cast<int>(args.backend);
  values[kBatchInvariant] = args.batch_invariant || settings.batch_invariant ? 1 : 0;
  return values;
}

}  // namespace

const OperatorDefinition kDefinition = {
    "kernels/mm_fp4/manifest.json", "routes/mm_fp4.json", complete_features, kLaunchParams, true,
    &Settings::mm_fp4_backend};

Call::Call(Engine& engine, const MmFp4Args& args, const Launch& launch, Nulls nulls) {
  const Operator& op = engine.registry().defined_by(kDefinition);
  const FeatureValues given = features_of(args, engine.settings());
  FeatureValues values = given;
  op.check_and_complete(values);
  check_launch(launch);
  problem_ = problem_of(args);
  problem_.batch_invariant = values[kBatchInvariant] != 0;
  if (args.m == 0) return;
  bind_pointers(problem_, pointers_of(args), problem_.given, nulls);

  select(engine, op, given, values, launch);
  const Design design = design_of(op, launch);
  const Demands demands = std::visit([](const auto& each) { return each.demands(); }, design);
  parts_.take(demands.scratch_bytes);
  const auto conversion = [&](Conversion::Side side) {
    return Conversion(*device, op, problem_, side, demands, launch, parts_);
  };
  steps_ = Steps{design, conversion(Conversion::Side::a), conversion(Conversion::Side::b)};
}

Call::Design Call::design_of(const Operator& op, const Launch& launch) const {
  const std::vector<int>& values = op.launch_params[kernel->program().index];
  const LaunchParams params{static_cast<LaunchParams::Design>(values[0]), static_cast<u32>(values[1]),
                            static_cast<u32>(values[2]), values[3] != 0, static_cast<u32>(values[4])};
  if (kernel->program().library) return LibraryMatmul(*this, op, problem_, params, launch);
  if (params.design == LaunchParams::Design::few_rows) return FewRows(*this, problem_, params, launch);
  if (params.design == LaunchParams::Design::many_rows) return ManyRows(*this, problem_, params, launch);
  return BlockScaled(*this, problem_, params, launch);
}

void Call::check_memory(std::int64_t bytes) const {
  if (bytes < 0) refuse("workspace_bytes", "must not be negative, but it is {}", bytes);
  if (bytes < workspace_bytes()) {
    refuse("workspace_bytes", "must be at least {} for {}, not {}; mm_fp4_workspace_bytes() gives that",
           workspace_bytes(), kernel->program().id, bytes);
  }
  check_apart(problem_, problem_.given, workspace_bytes());
}

void Call::rebind(const Pointers& pointers, Operands& operands) const {
  bind_pointers(problem_, pointers, operands, Nulls::refused);
  check_apart(problem_, operands, workspace_bytes());
}

void Call::launch(const Operands& operands, const Launch& launch) const {
  u8* const workspace = operands.scratch;
  if (parts_.bytes() != 0) check_pointer("workspace", workspace, 1, Nulls::refused);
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
