#include "tools/bench/gemm_benchmark.h"

#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "tools/bench/swiglu_bench.h"

namespace ingot::bench {
namespace {

class GemmTrial final : public Trial {
 public:
  GemmTrial(Gpu& gpu, Runtime& runtime, const GemmShape& shape, const Options& options)
      : gpu_(gpu),
        runtime_(runtime),
        problem_(gpu, shape, random_labels(shape, options.seed, options.skewed), options.scale_layout,
                 options.seed) {
    if (shape.epilogue == Epilogue::swiglu) fused_.emplace(gpu, runtime, problem_);
  }

  [[nodiscard]] Work work() const override { return {problem_.bytes_moved(), problem_.operations()}; }

  Outcome check(const Launch& launch) override {
    const auto [program, verdict, enqueue] = run(launch, true);
    return {program,
            verdict.correct(),
            {{"relative_error", rounded(verdict.relative_error, 6)},
             {"wrong_elements", verdict.wrong_elements},
             {"written_padding", verdict.written_padding}},
            enqueue};
  }

  void add_alternatives(ColdTimer& timer, Outcome& routed) override {
    if (fused_) routed.details["unfused_us"] = rounded(fused_->time_separate_steps(timer).median, 1);
    const CheckedGemm unhinted = run(gpu_.launch(), false);
    routed.details["no_hint_program"] = unhinted.program;
    routed.details["no_hint_us"] = rounded(timer.measure(unhinted.enqueue).median, 1);
    routed.correct = routed.correct && unhinted.verdict.correct();
  }

 private:
  CheckedGemm run(const Launch& launch, bool hinted) {
    return fused_ ? fused_->check(launch, hinted) : check_gemm(runtime_, problem_, launch, hinted);
  }

  Gpu& gpu_;
  Runtime& runtime_;
  GemmProblem problem_;
  std::optional<SwigluBench> fused_;
};

// As a server would: with the weights, leaving the rest for each launch.
PreparedGroupedFp8Gemm prepare_with_weights(Runtime& runtime, GroupedFp8GemmArgs args, const Launch& launch) {
  args.a = args.d = nullptr;
  return prepare_grouped_fp8_gemm(runtime, args, launch);
}

class GemmBenchmark final : public Benchmark {
 public:
  explicit GemmBenchmark(const Options& options) : options_(options) {}

  [[nodiscard]] const OperatorDefinition& definition() const override {
    return ops::grouped_fp8_gemm::kDefinition;
  }
  [[nodiscard]] std::string_view workload() const override {
    return "tools/bench/workloads/grouped_fp8_gemm.json";
  }

  void check(const Shape& shape) const override { gemm_shape_of(*shape.op, shape.values); }

  [[nodiscard]] bool has_experts() const override { return true; }

  // Without a hint every row would be live, which is not the call that routes take such a shape for.
  [[nodiscard]] Shape as_run(Shape shape, const Environment& /*environment*/) const override {
    FeatureValues completed = shape.values;
    shape.op->check_and_complete(completed);
    shape.values[ops::grouped_fp8_gemm::kValidRows] = completed[ops::grouped_fp8_gemm::kValidRows];
    return shape;
  }

  std::optional<HostCost> host_cost(Gpu& gpu, Runtime& runtime, const Shape& given, const Launch& launch,
                                    int batches) const override {
    const GemmShape shape = gemm_shape_of(*given.op, given.values);
    // With every row padding, the kernel touches only the labels, which can then stand in for each input. The
    // outputs need only addresses that overlap nothing.
    const std::int32_t no_rows = shape.layout == GroupLayout::contiguous ? -1 : 0;
    const Buffer labels(gpu, std::vector<std::int32_t>(
                                 static_cast<std::size_t>(std::max(shape.m, shape.groups + 1)), no_rows));
    GroupedFp8GemmArgs args = arguments_of(shape);
    constexpr std::size_t kFar = std::size_t{1} << 48;
    args.a = args.b = labels.data();
    args.d = labels.data<char>() + kFar;
    args.a_scales = args.b_scales = labels.data<float>();
    args.m_indices = labels.data<std::int32_t>();
    if (shape.epilogue == Epilogue::swiglu) args.d_scales = labels.data<char>() + 2 * kFar;
    return measure_host_cost<ops::grouped_fp8_gemm::Call>(gpu, runtime, launch, batches, args,
                                                          grouped_fp8_gemm, prepare_with_weights,
                                                          {.a = args.a, .d = args.d});
  }

  std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& shape) override {
    return std::make_unique<GemmTrial>(gpu, runtime, gemm_shape_of(*shape.op, shape.values), options_);
  }

 private:
  Options options_;
};

}  // namespace

std::unique_ptr<Benchmark> gemm_benchmark(const Options& options) {
  return std::make_unique<GemmBenchmark>(options);
}

}  // namespace ingot::bench
