#include "tools/bench/benchmark.h"

#include "runtime/engine/argument_checks.h"
#include "tools/bench/linear/problem.h"

namespace ingot::bench {
namespace linear {
namespace {

Recipe recipe_of(const Shape& shape) {
  const auto type = static_cast<InputType>(size_of(shape, "type"));
  Recipe recipe{.sizes = {.m = size_of(shape, "m"),
                          .n = size_of(shape, "n"),
                          .k = size_of(shape, "k"),
                          .type = type,
                          .weight_type = size_of(shape, "quantized") != 0 ? InputType::e4m3 : type,
                          .out_type = type,
                          .constant_weights = true,
                          .batch_invariant = size_of(shape, "batch_invariant") != 0},
                .periodic = true};
  recipe.normalises = recipe.adds = size_of(shape, "norm") != 0;
  recipe.out_gap = (8 - recipe.sizes.n % 8) % 8 + (size_of(shape, "plain") != 0 ? 0 : 2);
  if (size_of(shape, "packed") != 0) recipe.packed = static_cast<WeightFormat>(size_of(shape, "weights"));
  recipe.several_factors = text_of(shape, "packed") != "fp4";
  if (!recipe.packed && text_of(shape, "weights") == "fp8_channel")
    recipe.sizes.scaling = WeightScaling::channel;
  return recipe;
}

class LinearTrial final : public Trial {
 public:
  LinearTrial(Gpu& gpu, Runtime& runtime, const Shape& shape)
      : runtime_(runtime), shape_(shape), problem_(gpu, runtime, recipe_of(shape)) {}

  [[nodiscard]] Work work() const override {
    const LinearArgs& args = problem_.args;
    return {problem_.weight_bytes() + to_size(2 * args.m * (args.n + args.k)),
            2 * static_cast<double>(args.m * args.n) * static_cast<double>(args.k),
            args.weight_type == InputType::e4m3 ? Multiplied::fp8 : Multiplied::half};
  }

  Outcome check(const Launch& launch) override {
    const auto call = [this, launch] { problem_.run(launch); };
    problem_.load();
    call();
    const std::string program = program_for(runtime_, shape_, launch);
    const std::size_t wrong = problem_.wrong_values(program);
    return {program, wrong == 0, {{"wrong_values", wrong}}, call};
  }

 private:
  Runtime& runtime_;
  Shape shape_;
  Problem problem_;
};

struct LinearBenchmark final : Benchmark {
  LinearBenchmark() : Benchmark("linear") {}

  void check(const Shape& shape) const override { check_range("m", size_of(shape, "m"), 1, INT32_MAX); }

  [[nodiscard]] std::string not_applicable(const Shape& shape,
                                           const Environment& environment) const override {
    return why_unrouted(*shape.op, environment, completed(shape));
  }

  std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& shape) override {
    return std::make_unique<LinearTrial>(gpu, runtime, shape);
  }
};

}  // namespace
}  // namespace linear

std::unique_ptr<Benchmark> linear_benchmark(const Options& /*options*/) {
  return std::make_unique<linear::LinearBenchmark>();
}

}  // namespace ingot::bench
