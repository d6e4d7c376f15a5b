#include "tools/bench/benchmark.h"

namespace ingot::bench {

Benchmarks all_benchmarks(const Options& options) {
  Benchmarks benchmarks;
  for (const auto make :
       {gemm_benchmark, sampling_benchmark, mm_fp4_benchmark, allreduce_benchmark, moe_layer_benchmark,
        fp8_quantize_benchmark, fp4_quantize_benchmark, linear_benchmark})
    benchmarks.push_back(make(options));
  return benchmarks;
}

Benchmark* benchmark_of(const Operator& op, const Benchmarks& benchmarks) {
  for (const auto& benchmark : benchmarks) {
    if (benchmark->op() == op.manifest.op) return benchmark.get();
  }
  return nullptr;
}

std::vector<Shape> workload_of(const Benchmark& benchmark, const Registry& registry) {
  const std::string file = "tools/bench/workloads/" + benchmark.op() + ".json";
  return parse_shapes(bench_sources().at(file), file, registry, {});
}

std::int64_t size_of(const Shape& shape, std::string_view feature) {
  return static_cast<std::int64_t>(
      completed(shape)[shape.op->manifest.features.find(feature)->domain.feature]);
}

std::string text_of(const Shape& shape, std::string_view feature) {
  const Feature& named = *shape.op->manifest.features.find(feature);
  return named.format(completed(shape)[named.domain.feature]);
}

std::string program_for(Runtime& runtime, const Shape& shape, const Launch& launch) {
  Engine& engine = engine_of(runtime);
  FeatureValues values = completed(shape);
  return engine.choose(engine.device(launch.device), *shape.op, values, launch.program).id;
}

std::vector<const Program*> snug_launch_shapes(const LaunchShapes& launch, const FeatureValues& completed) {
  std::vector<const Program*> snug;
  const Program* smallest = nullptr;
  for (const Program& shape : launch.shapes) {
    const Condition& threads = shape.limits.front();
    if (!threads.holds(completed[threads.feature])) continue;
    if (completed[threads.feature] > 0.8 * threads.max) snug.push_back(&shape);
    if (smallest == nullptr || threads.max < smallest->limits.front().max) smallest = &shape;
  }
  if (snug.empty()) snug.push_back(smallest);
  return snug;
}

Strings legal_programs(const Shape& shape, const Environment& environment) {
  const FeatureValues values = completed(shape);
  Strings ids;
  for (const Program& program : shape.op->manifest.programs) {
    if (can_run(program, environment, values)) ids.push_back(program.id);
  }
  return ids;
}

}  // namespace ingot::bench
