#include "tools/bench/benchmark.h"

#include <numeric>
#include <set>

#include "ingot/fp8_quantize.h"
#include "runtime/base/error.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "tools/bench/grouped_fp8_gemm/tiled_problem.h"

namespace ingot::bench {
namespace {

// The active experts' weights, and the live rows in and out.
Work least_work(const GemmShape& shape, const Labels& labels) {
  std::set<std::int32_t> active(labels.begin(), labels.end());
  active.erase(-1);
  const std::int64_t row_bytes = shape.k + (shape.epilogue == Epilogue::swiglu ? shape.n / 2 : 2 * shape.n);
  return {to_size(std::ssize(active) * shape.n * shape.k + shape.valid_rows * row_bytes),
          2 * static_cast<double>(shape.valid_rows) * static_cast<double>(shape.n * shape.k)};
}

class GemmTrial final : public Trial {
 public:
  GemmTrial(Gpu& gpu, Runtime& runtime, const Shape& given, const GemmShape& shape, const Labels& labels,
            const Options& options)
      : gpu_(gpu),
        runtime_(runtime),
        op_(*given.op),
        fused_(shape.epilogue == Epilogue::swiglu),
        work_(least_work(shape, labels)),
        problem_(gpu, shape, labels, options.scale_layout, options.seed),
        codes_(gpu, fused_ ? to_size(shape.m * shape.n / 2) : 0),
        scales_(gpu, codes_.bytes() / 128 * sizeof(float)) {}

  [[nodiscard]] Work work() const override { return work_; }

  Outcome check(const Launch& launch) override { return check(problem_.args, launch); }

  void add_alternatives(ColdTimer& timer, Outcome& routed) override {
    if (fused_) {
      run_separate_steps({});
      routed.details["unfused_us"] = rounded(timer.measure([&] { run_separate_steps({}); }).median, 1);
    }
    GroupedFp8GemmArgs args = problem_.args;
    args.valid_rows.reset();
    const Outcome unhinted = check(args, gpu_.launch());
    routed.details["no_hint_program"] = unhinted.program;
    routed.details["no_hint_us"] = rounded(timer.measure(unhinted.enqueue).median, 1);
    routed.correct = routed.correct && unhinted.correct;
  }

 private:
  // With SwiGLU, it must give the bytes that the quantiser gives on a plain GEMM's checked result.
  Outcome check(GroupedFp8GemmArgs args, const Launch& launch) {
    if (fused_) {
      args.epilogue = Epilogue::swiglu;
      args.d = codes_.data();
      args.d_scales = scales_.data();
    }
    const std::string program(prepare_grouped_fp8_gemm(runtime_, args, launch).program());
    const auto call = [this, args, launch] { grouped_fp8_gemm(runtime_, args, launch); };
    problem_.output.poison();
    std::uint64_t unequal_bytes = 0;
    if (fused_ && args.m != 0) {
      const Bytes wanted = bytes_after([&] { run_separate_steps(plain_twin_of(op_.program(program))); });
      const Bytes found = bytes_after(call);
      unequal_bytes = std::inner_product(found.begin(), found.end(), wanted.begin(), std::uint64_t{0},
                                         std::plus(), std::not_equal_to());
    } else {
      call();
    }
    Verdict verdict = problem_.output.check();
    verdict.wrong_elements += unequal_bytes;
    return {program, verdict.correct(), verdict.report(), call};
  }

  // The plain GEMM, then the quantiser with its own SwiGLU, which skips padding.
  void run_separate_steps(std::string_view program) {
    const GroupedFp8GemmArgs& args = problem_.args;
    Launch launch = gpu_.launch();
    launch.program = program;
    grouped_fp8_gemm(runtime_, args, launch);
    quantize_fp8(runtime_,
                 {.m = args.m,
                  .k = args.n / 2,
                  .x = args.d,
                  .q = codes_.data(),
                  .scales = scales_.data(),
                  .scale_format = args.scale_format,
                  .swiglu = true,
                  .m_indices = problem_.labels.data<std::int32_t>()},
                 gpu_.launch());
  }

  // Programs of one template sum in the same order.
  [[nodiscard]] std::string plain_twin_of(const Program& fused) const {
    for (const std::string& id :
         legal_programs({&op_, {}, ops::grouped_fp8_gemm::features_of(problem_.args)}, gpu_.environment())) {
      if (op_.program(id).source == fused.source) return id;
    }
    fail(ErrorCode::no_route, "no plain program of the template of {} can run the call", fused.name());
  }

  // Poisons the fused outputs, calls, and fetches the codes and then the scales.
  Bytes bytes_after(const std::function<void()>& call) const {
    codes_.fill(0xFF);
    scales_.fill(0xFF);
    call();
    Bytes bytes = codes_.download<std::uint8_t>();
    const Bytes scales = scales_.download<std::uint8_t>();
    bytes.insert(bytes.end(), scales.begin(), scales.end());
    return bytes;
  }

  Gpu& gpu_;
  Runtime& runtime_;
  const Operator& op_;
  bool fused_;
  Work work_;
  TiledGemmProblem problem_;
  Buffer codes_;
  Buffer scales_;
};

// As a server would: with the weights, leaving the rest for each launch.
PreparedGroupedFp8Gemm prepare_with_weights(Runtime& runtime, GroupedFp8GemmArgs args, const Launch& launch) {
  args.a = args.d = nullptr;
  return prepare_grouped_fp8_gemm(runtime, args, launch);
}

class GemmBenchmark final : public Benchmark {
 public:
  explicit GemmBenchmark(const Options& options) : Benchmark("grouped_fp8_gemm"), options_(options) {}

  void check(const Shape& shape) const override { gemm_shape_of(shape); }

  [[nodiscard]] bool has_experts() const override { return true; }

  // Without a hint every row would be live, which is not the call that routes take such a shape for.
  [[nodiscard]] Shape as_run(Shape shape, const Environment& /*environment*/) const override {
    shape.values[ops::grouped_fp8_gemm::kValidRows] = completed(shape)[ops::grouped_fp8_gemm::kValidRows];
    return shape;
  }

  std::optional<HostCost> host_cost(Gpu& gpu, Runtime& runtime, const Shape& given, const Launch& launch,
                                    int batches) override {
    const GemmShape shape = gemm_shape_of(given);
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
    return measure_host_cost(gpu, runtime, launch, batches, args, grouped_fp8_gemm, prepare_with_weights,
                             GroupedFp8GemmPointers{.a = args.a, .d = args.d});
  }

  std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& given) override {
    const GemmShape shape = gemm_shape_of(given);
    return std::make_unique<GemmTrial>(gpu, runtime, given, shape,
                                       random_labels(shape, options_.seed, options_.skewed), options_);
  }

 private:
  Options options_;
};

}  // namespace

std::unique_ptr<Benchmark> gemm_benchmark(const Options& options) {
  return std::make_unique<GemmBenchmark>(options);
}

}  // namespace ingot::bench
