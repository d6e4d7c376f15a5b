#include "tools/bench/benchmark.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/ops/moe/layer_route.h"
#include "tools/bench/grouped_fp8_gemm/labels.h"
#include "tools/bench/moe_layer/packed_problem.h"

namespace ingot::bench {
namespace moe {
namespace {

// Primes, and few, since the reference passes each of these tokens through each of these experts.
constexpr std::size_t kDistinctExperts = 3;
constexpr std::size_t kDistinctTokens = 7;
constexpr std::size_t kDistinctPackedRows = 61;

// Each token picks distinct experts, until `valid_rows` slots are taken. The others are served elsewhere.
Batch routed_batch(const MoeLayerArgs& sizes, const Options& options) {
  const auto seed = static_cast<unsigned>(options.seed);
  const std::size_t tokens = to_size(sizes.tokens);
  const std::size_t top_k = to_size(sizes.top_k);
  Batch batch(tokens, to_size(sizes.hidden), to_size(sizes.experts), top_k, Load::even, seed,
              kDistinctTokens);
  std::ranges::fill(batch.ids, -1);
  const std::size_t served =
      std::min(to_size(sizes.valid_rows.value()), tokens * std::min(top_k, batch.experts));
  if (served == 0) return batch;
  const std::size_t each = kernels::ceil_div(served, tokens);
  const std::vector<std::size_t> experts = draw_experts(served, batch.experts, each, seed, options.skewed);
  for (std::size_t i = 0; i < served; ++i)
    batch.ids[i / each * top_k + i % each] = static_cast<std::int64_t>(experts[i]);
  for (std::size_t token = 0; token < tokens; ++token) {
    const auto weights = std::span(batch.weights).subspan(token * top_k, top_k);
    const float sum = std::reduce(weights.begin(), weights.end());
    for (float& weight : weights) weight /= sum;
  }
  return batch;
}

// The active experts' weights once, and the tokens in and out.
Work work_of(const Batch& batch, std::size_t expert_weights, std::size_t expert_bytes) {
  std::set<std::int64_t> active(batch.ids.begin(), batch.ids.end());
  active.erase(-1);
  const std::size_t rows = batch.ids.size() - to_size(std::ranges::count(batch.ids, -1));
  return {active.size() * expert_bytes + 4 * batch.tokens * batch.hidden,
          2 * static_cast<double>(rows * expert_weights)};
}

template <class Problem>
class ProblemTrial : public Trial {
 public:
  Outcome check(const Launch& launch) override {
    const auto call = [this, launch] { run(launch); };
    problem.poison();
    call();
    program_ = program_for(runtime_, shape_, launch);
    const auto [error, most] = error_and_bound();
    return {program_,
            error < most && problem.kept_within_workspace(),
            {{"workspace_bytes", problem.args.workspace_bytes}, {"worst_token_error", rounded(error, 6)}},
            call};
  }

  virtual void run(const Launch& launch) = 0;

  Problem problem;

 protected:
  ProblemTrial(Runtime& runtime, const Shape& shape, const Options& options, auto&&... of_problem)
      : problem(of_problem...),
        runtime_(runtime),
        shape_(shape),
        batch_(routed_batch(ops::moe_layer::arguments_of(completed(shape)), options)) {}

  [[nodiscard]] virtual std::pair<double, double> error_and_bound() const = 0;

  Runtime& runtime_;
  Shape shape_;
  Batch batch_;
  std::string program_;  // that was last checked
};

class LayerTrial final : public ProblemTrial<LayerProblem> {
 public:
  LayerTrial(Gpu& gpu, Runtime& runtime, const Shape& shape, const MoeLayerArgs& sizes,
             const std::shared_ptr<const Experts>& experts, const Options& options)
      : ProblemTrial(runtime, shape, options, gpu, sizes, experts) {
    batch_.coarsen();
    problem.load(batch_);
  }

  [[nodiscard]] Work work() const override {
    const std::size_t weights = 3 * batch_.hidden * to_size(problem.args.intermediate);
    return work_of(batch_, weights, weights);
  }

  void run(const Launch& launch) override { moe_layer(runtime_, problem.args, launch); }

 private:
  [[nodiscard]] std::pair<double, double> error_and_bound() const override {
    return {problem.worst_token_error(batch_, problem.out.download<std::uint16_t>()), kMostTokenError};
  }
};

class BlockTrial final : public ProblemTrial<BlockProblem> {
 public:
  BlockTrial(Gpu& gpu, Runtime& runtime, const Shape& shape, const Options& options)
      : ProblemTrial(runtime, shape, options, gpu, runtime,
                     ops::moe_layer::block_arguments_of(completed(shape)),
                     Saving{.period = kDistinctPackedRows}, static_cast<unsigned>(options.seed)) {
    problem.load(batch_);
  }

  // With the bytes of a checkpoint, not those that packing adds.
  [[nodiscard]] Work work() const override {
    const auto weights_of = [](const PackedExperts& experts) {
      return experts.hidden * experts.intermediate * (experts.no_gate ? 2 : 3);
    };
    const auto bytes_of = [&](const PackedExperts& experts) {
      const std::int64_t weights = weights_of(experts);
      const std::int64_t group = scale_columns(experts.weights, experts.group_size);
      const bool scaled = group != 0 && experts.weights != WeightFormat::fp8_block;
      return to_size(code_bytes(experts.weights, weights) +
                     (scaled ? weights / group * (experts.weights == WeightFormat::int4 ? 2 : 1) : 0));
    };
    const MoeBlockArgs& args = problem.args;
    Work work = work_of(batch_, to_size(weights_of(args.routed)), bytes_of(args.routed));
    work.bytes += bytes_of(args.shared);
    work.operations += 2 * static_cast<double>(args.tokens * weights_of(args.shared));
    if (!args.quantize_activations) work.type = Multiplied::half;
    return work;
  }

  void run(const Launch& launch) override { moe_block(runtime_, problem.args, launch); }

 private:
  [[nodiscard]] std::pair<double, double> error_and_bound() const override {
    return problem.error_and_bound(batch_, program_);
  }
};

bool is_packed(const Shape& shape) { return completed(shape)[ops::moe_layer::kPacked] != 0; }

class LayerBenchmark final : public Benchmark {
 public:
  explicit LayerBenchmark(const Options& options) : Benchmark("moe_layer"), options_(options) {}

  [[nodiscard]] std::string not_applicable(const Shape& shape,
                                           const Environment& environment) const override {
    const MoeLayerArgs sizes = ops::moe_layer::arguments_of(completed(shape));
    if (ops::moe_layer::has_router(sizes) &&
        (sizes.valid_rows < sizes.tokens * sizes.top_k || sizes.top_k > sizes.experts))
      return "a router is timed only with all of its choices served here";
    return why_unrouted(*shape.op, environment, completed(shape));
  }

  [[nodiscard]] bool has_experts() const override { return true; }

  std::optional<HostCost> host_cost(Gpu& gpu, Runtime& runtime, const Shape& shape, const Launch& launch,
                                    int batches) override {
    if (is_packed(shape)) return std::nullopt;  // it has no prepared form to load its programs with
    const auto load = [&] {
      MoeLayerArgs sizes = ops::moe_layer::arguments_of(completed(shape));
      sizes.workspace_bytes = moe_layer_workspace_bytes(sizes);
      (void)prepare_moe_layer(runtime, sizes, launch);
      return program_for(runtime, shape, launch);
    };
    return measure_host_cost_of_work(gpu, runtime, batches, load, [&] {
      const std::shared_ptr<LayerTrial> trial = trial_of(gpu, runtime, shape);
      const MoeLayerArgs& args = trial->problem.args;
      return WarmCalls{[&, trial] { trial->run(launch); },
                       [&launch, prepared = prepare_moe_layer(runtime, args, launch),
                        pointers = MoeLayerPointers{.x = args.x, .out = args.out}] {
                         prepared.launch(launch.stream, pointers);
                       }};
    });
  }

  std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& shape) override {
    if (is_packed(shape)) return std::make_unique<BlockTrial>(gpu, runtime, shape, options_);
    return trial_of(gpu, runtime, shape);
  }

 private:
  std::unique_ptr<LayerTrial> trial_of(Gpu& gpu, Runtime& runtime, const Shape& shape) {
    const MoeLayerArgs sizes = ops::moe_layer::arguments_of(completed(shape));
    const std::size_t hidden = to_size(sizes.hidden);
    const std::size_t intermediate = to_size(sizes.intermediate);
    if (!experts_ || experts_->down.rows != hidden || experts_->down.columns != intermediate)
      experts_ = std::make_shared<Experts>(kDistinctExperts, hidden, intermediate,
                                           static_cast<unsigned>(options_.seed));
    return std::make_unique<LayerTrial>(gpu, runtime, shape, sizes, experts_, options_);
  }

  Options options_;
  std::shared_ptr<const Experts> experts_;  // kept for the next batch of the same layer
};

}  // namespace
}  // namespace moe

std::unique_ptr<Benchmark> moe_layer_benchmark(const Options& options) {
  return std::make_unique<moe::LayerBenchmark>(options);
}

}  // namespace ingot::bench
