#include "runtime/ops/fp8_quantize/operator.h"

namespace ingot::ops::fp8_quantize {
namespace {

using kernels::ceil_div;

constexpr std::int64_t kColumnsPerScale = kernels::fp8_quantize::kScaleBlock;

// Both in the order of the manifest.
enum FeatureIndex : std::size_t { kJob = Features::kFirstOfCall, kM, kK, kGroups };
enum class Job { tokens_bf16, tokens_fp16, tokens_fp32, tokens_swiglu, blocks, pack_scales };

Job job_of(const QuantizeFp8Args& args) {
  if (args.swiglu) return Job::tokens_swiglu;
  if (args.input_type == InputType::fp16) return Job::tokens_fp16;
  return args.input_type == InputType::fp32 ? Job::tokens_fp32 : Job::tokens_bf16;
}

// A call whose sizes and launch have been checked.
class Shape {
 public:
  Shape(Engine& engine, const Launch& launch, Job job, std::int64_t groups, std::int64_t m, std::int64_t k)
      : engine_(engine), launch_(launch), op_(engine.registry().defined_by(kDefinition)) {
    values_[kJob] = static_cast<int>(job);
    values_[kM] = static_cast<double>(m);
    values_[kK] = static_cast<double>(k);
    values_[kGroups] = static_cast<double>(groups);
    op_.check_and_complete(values_);
    check_launch(launch);
  }

  // `useful_blocks` takes the threads of a block.
  template <class UsefulBlocks>
  void route(RoutedCall& call, UsefulBlocks useful_blocks) {
    call.select(engine_, op_, values_, values_, launch_);
    const Build& build = call.kernel->build();
    call.grid = {call.device->persistent_blocks(build, useful_blocks(build.threads), launch_)};
  }

 private:
  Engine& engine_;
  const Launch& launch_;
  const Operator& op_;
  FeatureValues values_ = unknown_features();
};

}  // namespace

const OperatorDefinition kDefinition = {"kernels/fp8_quantize/manifest.json", "routes/fp8_quantize.json"};

TokenCall::TokenCall(Engine& engine, const QuantizeFp8Args& args, const Launch& launch, Nulls nulls) {
  check_options(args);
  Shape shape(engine, launch, job_of(args), 1, args.m, args.k);
  if (args.m == 0) return;
  params_ = checked_params(args, x_, nulls);
  shape.route(*this, [&](std::int64_t threads) {
    return ceil_div(args.m * ceil_div(args.k, kColumnsPerScale) * kernels::fp8_quantize::kTeamLanes, threads);
  });
}

BlockCall::BlockCall(Engine& engine, const QuantizeFp8BlocksArgs& args, const Launch& launch) {
  check_options(args);
  Shape shape(engine, launch, Job::blocks, args.groups, args.n, args.k);
  if (args.n == 0) return;
  params_ = checked_params(args);
  shape.route(*this, [&](std::int64_t /*threads*/) {
    return args.groups * ceil_div(args.n, kColumnsPerScale) * ceil_div(args.k, kColumnsPerScale);
  });
}

PackCall::PackCall(Engine& engine, const PackUe8m0Args& args, const Launch& launch) {
  check_options(args);
  Shape shape(engine, launch, Job::pack_scales, args.groups, args.rows, args.k_blocks * kColumnsPerScale);
  if (args.rows == 0) return;
  params_ = checked_params(args);
  shape.route(*this, [&](std::int64_t threads) {
    const auto words = ceil_div<std::int64_t>(args.k_blocks, kernels::fp8_quantize::kCodesPerWord);
    return ceil_div(args.groups * args.rows * words, threads);
  });
}

}  // namespace ingot::ops::fp8_quantize
