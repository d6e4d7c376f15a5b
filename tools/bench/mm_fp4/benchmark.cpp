#include "tools/bench/mm_fp4/benchmark.h"

#include <algorithm>

#include "runtime/ops/mm_fp4/operator.h"
#include "tools/bench/mm_fp4/problem.h"

namespace ingot::bench {
namespace {

class Fp4Trial final : public Trial {
 public:
  Fp4Trial(Gpu& gpu, Runtime& runtime, const MmFp4Args& sizes, const Options& options)
      : gpu_(gpu),
        runtime_(runtime),
        sizes_(sizes),
        operands_(gpu, sizes, options.seed),
        reference_(gpu, operands_) {}

  [[nodiscard]] Work work() const override {
    return {.bytes = operands_.bytes_moved(), .operations = operands_.operations(), .fp4 = true};
  }

  Outcome check(const Launch& launch) override {
    const auto workspace = std::make_shared<Buffer>(
        gpu_, static_cast<std::size_t>(mm_fp4_workspace_bytes(runtime_, sizes_, launch)));
    if (workspace->bytes() != 0) workspace->fill(0xFF);
    const PreparedMmFp4 call = prepare_mm_fp4(runtime_, operands_.arguments(*workspace), launch);
    const auto enqueue = [call, workspace, stream = launch.stream] { call.launch(stream); };
    reference_.poison_output();
    enqueue();
    const Verdict verdict = reference_.check();
    // The limit on the error of all elements together would refuse a right result that has only a few.
    return {std::string(call.program()),
            verdict.wrong_elements == 0 && verdict.written_padding == 0,
            {{"workspace_bytes", workspace->bytes()},
             {"relative_error", rounded(verdict.relative_error, 6)},
             {"wrong_elements", verdict.wrong_elements},
             {"written_padding", verdict.written_padding}},
            enqueue};
  }

  void time(ColdTimer& timer, const Launch& launch, Outcome& checked) override {
    Trial::time(timer, launch, checked);
    checked.details["weight_read_us"] = rounded(timer.measure_read(operands_.weight_bytes()).median, 1);
  }

 private:
  Gpu& gpu_;
  Runtime& runtime_;
  MmFp4Args sizes_;
  Fp4Operands operands_;
  Fp4Reference reference_;
};

class Fp4Benchmark final : public Benchmark {
 public:
  explicit Fp4Benchmark(const Options& options) : options_(options) {}

  [[nodiscard]] const OperatorDefinition& definition() const override { return ops::mm_fp4::kDefinition; }
  [[nodiscard]] std::string_view workload() const override { return "tools/bench/workloads/mm_fp4.json"; }

  void check(const Shape& shape) const override { fp4_arguments_of(shape); }

  [[nodiscard]] std::string_view not_applicable(const Shape& shape,
                                                const Environment& environment) const override {
    const bool offered = environment.architecture == Architecture::sm_90 ||
                         fp4_arguments_of(shape).activations == Activations::fp4;
    return offered ? "" : "only Hopper multiplies FP4 weights by 16-bit activations";
  }

  // The others only convert operands.
  [[nodiscard]] bool concerns(const Shape& /*shape*/, const Program& program) const override {
    return program.params.contains("DESIGN") || program.library.has_value();
  }

  // A call may be several kernels, so there is no bare launch to compare with.
  std::optional<HostCost> host_cost(Gpu& gpu, Runtime& runtime, const Shape& shape, const Launch& launch,
                                    int batches) const override {
    const MmFp4Args sizes = fp4_arguments_of(shape);
    engine_of(runtime).device(launch.device);
    const Counters before = runtime.counters();
    const Stopwatch loading;
    const auto workspace_bytes = static_cast<std::size_t>(mm_fp4_workspace_bytes(runtime, sizes, launch));
    const double loading_seconds = loading.seconds();
    const Counters after = runtime.counters();
    if (after.loads == before.loads) return std::nullopt;

    const Fp4Operands operands(gpu, sizes, options_.seed);
    const Buffer workspace(gpu, workspace_bytes);
    const MmFp4Args args = operands.arguments(workspace);
    const Stopwatch first_call;
    mm_fp4(runtime, args, launch);
    const double first_call_ms = (loading_seconds + first_call.seconds()) * 1e3;
    gpu.synchronize();
    // These calls do their work, so a large shape gets fewer.
    const int count = std::clamp(static_cast<int>(2e-3 / first_call.seconds()), 10, 100);

    const PreparedMmFp4 prepared = prepare_mm_fp4(runtime, args, launch);
    const MmFp4Pointers pointers{.a = args.a.data, .a_scales = args.a.scales, .d = args.d};
    std::vector<double> calls;
    std::vector<double> prepared_launches;
    for (int batch = 0; batch < batches; ++batch) {
      calls.push_back(microseconds_per_call(
          gpu, [&] { mm_fp4(runtime, args, launch); }, count));
      prepared_launches.push_back(microseconds_per_call(
          gpu, [&] { prepared.launch(launch.stream, pointers); }, count));
    }
    gpu.synchronize();
    return HostCost{std::string(prepared.program()),
                    after.compiles > before.compiles,
                    first_call_ms,
                    Spread::of(calls),
                    Spread::of(prepared_launches),
                    std::nullopt};
  }

  std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& shape) override {
    return std::make_unique<Fp4Trial>(gpu, runtime, fp4_arguments_of(shape), options_);
  }

 private:
  Options options_;
};

}  // namespace

std::unique_ptr<Benchmark> mm_fp4_benchmark(const Options& options) {
  return std::make_unique<Fp4Benchmark>(options);
}

}  // namespace ingot::bench
