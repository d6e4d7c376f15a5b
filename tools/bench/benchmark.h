// What an operator supplies so that its programs can be checked and timed.
#pragma once

#include <memory>

#include "ingot/scales.h"
#include "runtime/inspect/report.h"
#include "runtime/inspect/shape_file.h"
#include "tools/bench/floor.h"
#include "tools/bench/host_cost.h"

namespace ingot::bench {

struct Options {
  std::uint64_t seed = 1;
  ScaleLayout scale_layout = ScaleLayout::k_major;
  bool skewed = false;  // experts' loads
};

struct Outcome {
  std::string program;  // empty if there was nothing to launch
  bool correct = false;
  Report details = Report::object();  // the operator's own keys
  // Makes the call again, `calls` times. It needs the trial, and the text of the launch's program.
  std::function<void()> enqueue{};
  int calls = 1;
  Spread us{};  // once it has been timed
};

// One shape's operands on the GPU, and its reference. Any number of programs can be tried on it.
class Trial {
 public:
  virtual ~Trial() = default;

  [[nodiscard]] virtual Work work() const = 0;
  virtual Outcome check(const Launch& launch) = 0;
  virtual void time(ColdTimer& timer, const Launch& /*launch*/, Outcome& checked) {
    checked.us = timer.measure(checked.enqueue);
  }
  // Throws if a call has given up since, so that times mean nothing.
  virtual void confirm() const {}
  // Adds, to the routed program's outcome, other ways to do the same work.
  virtual void add_alternatives(ColdTimer& /*timer*/, Outcome& /*routed*/) {}
};

// It may keep host data from one shape for the next, but nothing on a GPU.
class Benchmark {
 public:
  explicit Benchmark(std::string op) : op_(std::move(op)) {}
  virtual ~Benchmark() = default;

  [[nodiscard]] const std::string& op() const { return op_; }

  // Refuses a legal call that cannot be benchmarked.
  virtual void check(const Shape& /*shape*/) const {}
  // Why the operator does not offer such a call on that device, or nothing.
  [[nodiscard]] virtual std::string not_applicable(const Shape& /*shape*/,
                                                   const Environment& /*environment*/) const {
    return {};
  }
  // False if the program is for another of the operator's functions, so that naming it skips the shape.
  [[nodiscard]] virtual bool concerns(const Shape& /*shape*/, const Program& /*program*/) const {
    return true;
  }

  // Whether Options::skewed changes its work.
  [[nodiscard]] virtual bool has_experts() const { return false; }
  // With the hints that make a trial on that device the call that routes see.
  [[nodiscard]] virtual Shape as_run(Shape shape, const Environment& /*environment*/) const { return shape; }

  // See measure_host_cost.
  virtual std::optional<HostCost> host_cost(Gpu& /*gpu*/, Runtime& /*runtime*/, const Shape& /*shape*/,
                                            const Launch& /*launch*/, int /*batches*/) {
    return std::nullopt;
  }
  // The trial must not outlive any of these.
  virtual std::unique_ptr<Trial> set_up(Gpu& gpu, Runtime& runtime, const Shape& shape) = 0;

 private:
  std::string op_;
};

using Benchmarks = std::vector<std::unique_ptr<Benchmark>>;

// Each is in the folder of its operator.
std::unique_ptr<Benchmark> gemm_benchmark(const Options& options);
std::unique_ptr<Benchmark> sampling_benchmark(const Options& options);
std::unique_ptr<Benchmark> mm_fp4_benchmark(const Options& options);
std::unique_ptr<Benchmark> allreduce_benchmark(const Options& options);
std::unique_ptr<Benchmark> moe_layer_benchmark(const Options& options);
std::unique_ptr<Benchmark> fp8_quantize_benchmark(const Options& options);
std::unique_ptr<Benchmark> fp4_quantize_benchmark(const Options& options);
std::unique_ptr<Benchmark> linear_benchmark(const Options& options);

Benchmarks all_benchmarks(const Options& options);

// Null if the operator has none.
Benchmark* benchmark_of(const Operator& op, const Benchmarks& benchmarks);

// Its built-in shapes, from workloads/OP.json.
std::vector<Shape> workload_of(const Benchmark& benchmark, const Registry& registry);

// A feature of the completed shape. The text of one that has no value is "unknown".
std::int64_t size_of(const Shape& shape, std::string_view feature);
std::string text_of(const Shape& shape, std::string_view feature);

// The ID of the pinned program, or else of the routed one.
std::string program_for(Runtime& runtime, const Shape& shape, const Launch& launch);

// The launch shapes that leave less than a fifth of their threads idle, or else the smallest.
std::vector<const Program*> snug_launch_shapes(const LaunchShapes& launch, const FeatureValues& completed);

// The IDs of the programs that can run the shape on that device.
Strings legal_programs(const Shape& shape, const Environment& environment);

}  // namespace ingot::bench
