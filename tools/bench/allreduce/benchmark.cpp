#include "tools/bench/benchmark.h"

#include <algorithm>
#include <deque>

#include "runtime/ops/allreduce_fusion/features.h"
#include "runtime/ops/allreduce_fusion/operator.h"
#include "tools/bench/allreduce/operands.h"
#include "tools/bench/allreduce/rendezvous.h"
#include "tools/bench/graph.h"

namespace ingot::bench {
namespace allreduce {
namespace {

namespace op = ops::allreduce_fusion;

// A graph starts its branches microseconds apart, which one call would mostly measure.
constexpr int kCallsPerRank = 10;
constexpr double kTimeoutSeconds = 2;

AllreduceFusionArgs sizes_of(const FeatureValues& values) {
  return {.pattern = static_cast<AllreducePattern>(values[op::kPattern]),
          .tokens = static_cast<std::int64_t>(values[op::kTokens]),
          .hidden = static_cast<std::int64_t>(values[op::kHidden]),
          .type = static_cast<InputType>(values[op::kType]),
          .scale_layout = Fp4ScaleLayout::tiles_128x4,
          .algorithm = static_cast<AllreduceAlgorithm>(values[op::kAlgorithm])};
}

int share_of_sms(const Environment& environment, int world) {
  return std::max(static_cast<int>(environment.sm_count) / world, 1);
}

CommunicatorOptions options_for(const Gpu& gpu, const AllreduceFusionArgs& sizes, int world) {
  return {.max_tokens = sizes.tokens,
          .hidden = sizes.hidden,
          .type = sizes.type,
          .device = gpu.launch().device,
          .max_sms = share_of_sms(gpu.environment(), world),
          .timeout_seconds = kTimeoutSeconds,
          .no_preload = true};
}

struct Rank {
  Rank(const Gpu& of_all, const AllreduceProblem& problem, Communicator of_rank)
      : gpu(of_all.settings(), of_all.launch().device),
        communicator(std::move(of_rank)),
        operands(of_all, problem, communicator.rank()) {}

  Gpu gpu;  // for its stream
  Communicator communicator;
  AllreduceOperands operands;
};

class AllreduceTrial final : public Trial {
 public:
  AllreduceTrial(Gpu& gpu, Runtime& runtime, const Shape& shape, std::uint64_t seed)
      : gpu_(gpu),
        runtime_(runtime),
        manifest_(shape.op->manifest),
        values_(completed(shape)),
        problem_(sizes_of(values_), world(), seed) {
    for (Communicator& each :
         communicators_in_process(runtime, world(), options_for(gpu, problem_.args, world()))) {
      ranks_.emplace_back(gpu, problem_, std::move(each));
    }
  }

  [[nodiscard]] Work work() const override {
    const AllreduceOperands& one = ranks_.front().operands;
    const std::size_t result = one.codes.bytes() != 0 ? one.codes.bytes() : one.sum.bytes();
    return {.bytes = ranks_.size() * (one.input.bytes() + 2 * one.residual.bytes() + result),
            .calls = kCallsPerRank};
  }

  Outcome check(const Launch& launch) override {
    const Rank& first = ranks_.front();
    const op::Call routed(group_of(first.communicator), first.operands.usual_args(), launch);
    const std::string fault = first_fault(launch.program);
    Outcome outcome{routed.kernel->program().id,
                    fault.empty(),
                    {{"shape", routed.launch_shape()}},
                    fused_graph(launch.program),
                    kCallsPerRank};
    if (!fault.empty()) outcome.details["fault"] = fault;
    return outcome;
  }

  void time(ColdTimer& timer, const Launch& launch, Outcome& checked) override {
    checked.us = time_each_call(timer, checked.enqueue);
    if (launch.program == checked.program) add_other_shapes(timer, checked);
  }

  void confirm() const override {
    for (const Rank& rank : ranks_) rank.communicator.check();
  }

  // The same all-reduce, and then kernels of their own for the norm and the quantiser.
  void add_alternatives(ColdTimer& timer, Outcome& routed) override {
    const op::Quantizer quantizer = op::quantizer_of(problem_.args.pattern);
    const bool fp4 = quantizer == op::Quantizer::kNvfp4;
    if (!fp4 && problem_.args.pattern != AllreducePattern::norm) return;
    const Communicator alone(runtime_, options_for(gpu_, problem_.args, 1));
    const auto separate = graph_of([&](const Rank& rank) {
      AllreduceFusionArgs args = rank.operands.full_args();
      const AllreducePointers all = args.pointers;
      args.scale_bytes = 0;
      args.pattern = AllreducePattern::sum;
      args.pointers = {.input = all.input, .allreduce_out = all.allreduce_out};
      allreduce_fusion(rank.communicator, args, rank.gpu.launch());
      args.pattern = AllreducePattern::norm;
      args.algorithm = AllreduceAlgorithm::automatic;
      args.pointers = {.input = all.allreduce_out,
                       .residual_in = all.residual_in,
                       .gamma = all.gamma,
                       .residual_out = all.residual_out,
                       .norm_out = all.norm_out};
      Launch share = rank.gpu.launch();
      share.max_sms = group_of(rank.communicator)->sms();
      allreduce_fusion(alone, args, share);
      if (fp4) quantize_fp4(runtime_, rank.operands.fp4_args(), share);
    });
    routed.details["unfused_us"] = rounded(time_each_call(timer, separate).median, 1);
  }

 private:
  [[nodiscard]] int world() const { return static_cast<int>(values_[op::kWorld]); }

  std::string first_fault(std::string_view program) {
    for (const Rank& rank : ranks_) rank.operands.poison_outputs();
    gpu_.synchronize();
    for (const Rank& rank : ranks_) {
      allreduce_fusion(rank.communicator, rank.operands.full_args(),
                       {.stream = rank.gpu.stream(), .program = program});
    }
    for (const Rank& rank : ranks_) {
      rank.gpu.synchronize();
      rank.communicator.check();
    }
    const AllreduceOutputs outputs = ranks_.front().operands.outputs();
    for (std::size_t rank = 1; rank < ranks_.size(); ++rank) {
      if (ranks_[rank].operands.outputs() != outputs) return fmt::format("rank {} differs from rank 0", rank);
    }
    if (outputs == approved_) return {};
    std::string fault = ranks_.front().operands.fault_in(runtime_, outputs);
    if (fault.empty()) approved_ = outputs;
    return fault;
  }

  void make_wait(const Gpu& later, const Gpu& earlier) const {
    CUevent event = nullptr;
    INGOT_CUDA(gpu_, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
    INGOT_CUDA(gpu_, cuEventRecord, event, earlier.stream());
    INGOT_CUDA(gpu_, cuStreamWaitEvent, later.stream(), event, 0);
    INGOT_CUDA(gpu_, cuEventDestroy, event);
  }

  // Replays a graph with a branch for each rank.
  std::function<void()> graph_of(const std::function<void(const Rank&)>& enqueue) const {
    const auto graph = std::make_shared<Graph>(gpu_, [&] {
      for (const Rank& rank : ranks_) make_wait(rank.gpu, gpu_);
      for (int call = 0; call < kCallsPerRank; ++call) std::ranges::for_each(ranks_, enqueue);
      for (const Rank& rank : ranks_) make_wait(gpu_, rank.gpu);
    });
    return [graph] { graph->replay(); };
  }

  [[nodiscard]] std::function<void()> fused_graph(std::string_view program) const {
    return graph_of([&](const Rank& rank) {
      allreduce_fusion(rank.communicator, rank.operands.usual_args(),
                       {.stream = rank.gpu.stream(), .program = program});
    });
  }

  Spread time_each_call(ColdTimer& timer, const std::function<void()>& replay) const {
    const Spread all = timer.measure_at_once(replay);
    confirm();
    return {all.median / kCallsPerRank, all.min / kCallsPerRank, all.max / kCallsPerRank};
  }

  void add_other_shapes(ColdTimer& timer, Outcome& outcome) const {
    Report times = Report::object();
    std::pair<double, std::string> best{outcome.us.median, outcome.details["shape"]};
    for (const Program* shape : snug_launch_shapes(*manifest_.launch, values_)) {
      const double us = time_each_call(timer, fused_graph(outcome.program + kShapeMark + shape->id)).median;
      times[shape->id] = rounded(us, 2);
      best = std::min(best, {us, shape->id});
    }
    outcome.details.update(
        {{"best_shape", best.second}, {"best_us", rounded(best.first, 1)}, {"shapes_us", times}});
  }

  Gpu& gpu_;
  Runtime& runtime_;
  const Manifest& manifest_;
  FeatureValues values_;
  AllreduceProblem problem_;
  std::deque<Rank> ranks_;
  std::optional<AllreduceOutputs> approved_;  // most launch shapes give the same bits, and judging is slow
};

// It has no host cost to report: a first call loads nothing, since set-up has.
class AllreduceBenchmark final : public Benchmark {
 public:
  explicit AllreduceBenchmark(const Options& options) : Benchmark("allreduce_fusion"), seed_(options.seed) {}

  void check(const Shape& shape) const override {
    const FeatureValues values = completed(shape);
    if (values[op::kTokens] == 0) refuse("tokens", "must be above 0 for a benchmark");
    if (static_cast<op::Transport>(values[op::kTransport]) != op::Transport::peer) {
      refuse("transport", "must be peer for a benchmark: NCCL takes only one rank on a GPU");
    }
  }

  [[nodiscard]] Shape as_run(Shape shape, const Environment& environment) const override {
    shape.values[op::kSms] = share_of_sms(environment, static_cast<int>(shape.values[op::kWorld]));
    return shape;
  }

  std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& shape) override {
    return std::make_unique<AllreduceTrial>(gpu, runtime, shape, seed_);
  }

 private:
  std::uint64_t seed_;
};

}  // namespace
}  // namespace allreduce

std::unique_ptr<Benchmark> allreduce_benchmark(const Options& options) {
  return std::make_unique<allreduce::AllreduceBenchmark>(options);
}

}  // namespace ingot::bench
