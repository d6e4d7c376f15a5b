#include "tools/bench/benchmark.h"

#include "tools/bench/fp4_quantize/reference.h"
#include "tools/bench/mm_fp4/tiled_problem.h"

namespace ingot::bench {
namespace {

// Without the scales' padding.
std::size_t fp4_bytes(const MmFp4Args& sizes, std::int64_t rows) {
  return to_size(rows * sizes.k) / 2 + to_size(rows * sizes.k) / fp4::block_of(sizes.format);
}

class Fp4Trial final : public Trial {
 public:
  Fp4Trial(Gpu& gpu, Runtime& runtime, const MmFp4Args& sizes, const Options& options)
      : gpu_(gpu), runtime_(runtime), sizes_(sizes), problem_(gpu, sizes, options.seed) {}

  [[nodiscard]] Work work() const override {
    const std::size_t a_bytes = sizes_.activations == Activations::fp4 ? fp4_bytes(sizes_, sizes_.m)
                                                                       : to_size(sizes_.m * sizes_.k) * 2;
    return {.bytes = fp4_bytes(sizes_, sizes_.n) + a_bytes + to_size(sizes_.m * sizes_.n) * 2,
            .operations = 2 * static_cast<double>(sizes_.m * sizes_.n) * static_cast<double>(sizes_.k),
            .type = Multiplied::fp4};
  }

  Outcome check(const Launch& launch) override {
    const auto workspace = std::make_shared<Buffer>(
        gpu_, static_cast<std::size_t>(mm_fp4_workspace_bytes(runtime_, sizes_, launch)));
    if (workspace->bytes() != 0) workspace->fill(0xFF);
    const PreparedMmFp4 call = prepare_mm_fp4(runtime_, problem_.arguments(*workspace), launch);
    const auto enqueue = [call, workspace, stream = launch.stream] { call.launch(stream); };
    problem_.output.poison();
    enqueue();
    const Verdict verdict = problem_.output.check();
    Report details = {{"workspace_bytes", workspace->bytes()}};
    details.update(verdict.report());
    // The limit on the error of all elements together would refuse a right result that has only a few.
    return {std::string(call.program()), verdict.elements_right(), details, enqueue};
  }

  void time(ColdTimer& timer, const Launch& launch, Outcome& checked) override {
    Trial::time(timer, launch, checked);
    checked.details["weight_read_us"] = rounded(timer.measure_read(fp4_bytes(sizes_, sizes_.n)).median, 1);
  }

 private:
  Gpu& gpu_;
  Runtime& runtime_;
  MmFp4Args sizes_;
  TiledFp4Problem problem_;
};

class Fp4Benchmark final : public Benchmark {
 public:
  explicit Fp4Benchmark(const Options& options) : Benchmark("mm_fp4"), options_(options) {}

  void check(const Shape& shape) const override { fp4_arguments_of(shape); }

  // The others only convert operands.
  [[nodiscard]] bool concerns(const Shape& /*shape*/, const Program& program) const override {
    return program.params.contains("DESIGN") || program.library.has_value();
  }

  std::optional<HostCost> host_cost(Gpu& gpu, Runtime& runtime, const Shape& shape, const Launch& launch,
                                    int batches) override {
    const MmFp4Args sizes = fp4_arguments_of(shape);
    std::int64_t workspace_bytes = 0;
    const auto load = [&] {
      workspace_bytes = mm_fp4_workspace_bytes(runtime, sizes, launch);
      return program_for(runtime, shape, launch);
    };
    std::optional<TiledFp4Problem> problem;
    std::optional<Buffer> workspace;
    return measure_host_cost_of_work(gpu, runtime, batches, load, [&] {
      const MmFp4Args args = problem.emplace(gpu, sizes, options_.seed)
                                 .arguments(workspace.emplace(gpu, to_size(workspace_bytes)));
      return WarmCalls{[&, args] { mm_fp4(runtime, args, launch); },
                       [&, args, prepared = prepare_mm_fp4(runtime, args, launch)] {
                         prepared.launch(launch.stream,
                                         {.a = args.a.data, .a_scales = args.a.scales, .d = args.d});
                       }};
    });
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
