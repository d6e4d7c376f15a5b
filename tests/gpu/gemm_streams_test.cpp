// Graphs, streams, threads and dependent launch on the real driver.
#include <algorithm>
#include <future>

#include "tests/gpu/gemm_specs.h"

namespace ingot::test {
namespace {

using bench::contiguous_labels;
using bench::Gpu;

GemmSpec mixed_runs(std::uint32_t seed = 1) {
  return {.labels = contiguous_labels({7, 300, 0, 60}, 128, 1024), .seed = seed};
}

}  // namespace

TEST_CASE("a prepared call runs on each launch's own buffers, eagerly and in a graph") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const GemmProblem first(testbed->gpu, mixed_runs(1));
  const GemmProblem second(testbed->gpu,
                           {.labels = contiguous_labels({200, 1, 90, 0}, 128, 1024), .seed = 2});
  const GroupedFp8GemmArgs& other = second.args;
  for (const std::string& program : testbed->programs()) {
    INFO(program);
    const PreparedGroupedFp8Gemm prepared =
        prepare_grouped_fp8_gemm(testbed->runtime, first.args, testbed->pinned(program));
    const auto launch_both = [&] {
      prepared.launch(testbed->gpu.stream(),
                      {other.a, other.a_scales, other.b, other.b_scales, other.m_indices, other.d});
      prepared.launch(testbed->gpu.stream());
    };
    const Graph graph(testbed->gpu, launch_both);
    for (const bool replay : {false, true}) {
      first.poison();
      second.poison();
      replay ? graph.replay() : launch_both();
      CHECK(first.judge(first.output()).all_right());
      CHECK(second.judge(second.output()).all_right());
    }
  }
}

TEST_CASE(
    "G1, G4: a first call, on this thread or another, leaves a capture valid, and later loads leave the "
    "graph so") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Scratch empty_cache;
  RuntimeOptions options = shared_cache_options();
  options.cache_dir = empty_cache.path();
  Runtime cold(options);
  const GemmProblem problem(testbed->gpu, mixed_runs());
  const Strings programs = testbed->programs();

  const Graph graph(testbed->gpu, [&] {
    grouped_fp8_gemm(cold, problem.args, testbed->pinned(programs.back()));
    std::async(std::launch::async, [&] { cold.preload(0, "grouped_fp8_gemm"); }).get();
  });
  CHECK(cold.counters().compiles == cold.counters().loads);
  fs::remove_all(empty_cache / "v1");
  testbed->runtime.preload(0);
  problem.poison();
  graph.replay();
  CHECK(problem.judge(problem.output()).all_right());
}

TEST_CASE("G5: a replay follows the labels that are in memory then") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmProblem problem(testbed->gpu, {.labels = Labels(1024, 0)});
  for (const std::string& program : testbed->programs()) {
    const Graph graph(testbed->gpu,
                      [&] { grouped_fp8_gemm(testbed->runtime, problem.args, testbed->pinned(program)); });
    for (const std::vector<std::int64_t>& runs :
         {std::vector<std::int64_t>{1, 2, 3, 4}, {0, 0, 0, 1024}, {0, 0, 0, 0}, {200, 0, 500, 9}}) {
      problem.relabel(contiguous_labels(runs, 128, 1024));
      problem.poison();
      graph.replay();
      CHECK(problem.judge(problem.output()).all_right());
    }
  }
}

TEST_CASE("G6, D6: threads with their own streams share one runtime") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Strings programs = testbed->programs();
  const auto work = [&](std::uint32_t thread) {
    const Gpu own(Settings(shared_cache_options()), 0);
    const GemmProblem problem(own, mixed_runs(thread));
    bool right = true;
    for (const std::string& program : programs) {
      problem.poison();
      for (int call = 0; call < 20; ++call) {
        grouped_fp8_gemm(testbed->runtime, problem.args,
                         {.stream = own.stream(), .max_sms = 8, .program = program});
      }
      right = right && problem.judge(problem.output()).all_right();
    }
    return right;
  };
  std::array<std::future<bool>, 4> results;
  for (std::uint32_t thread = 0; thread < results.size(); ++thread) {
    results[thread] = std::async(std::launch::async, work, thread);
  }
  for (std::future<bool>& result : results) CHECK(result.get());
  CHECK(testbed->runtime.counters().loads == programs.size());
}

TEST_CASE("D6: a thread with no context can call, and is left with none") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const GemmProblem problem(testbed->gpu, mixed_runs());
  problem.poison();
  const auto call_and_get_context = [&] {
    grouped_fp8_gemm(testbed->runtime, problem.args, {.stream = testbed->gpu.stream()});
    CUcontext context = nullptr;
    INGOT_CUDA(testbed->gpu, cuCtxGetCurrent, &context);
    return context;
  };
  CHECK(std::async(std::launch::async, call_and_get_context).get() == nullptr);
  CHECK(problem.judge(problem.output()).all_right());
}

TEST_CASE("a dependent launch reads nothing before its slow predecessor has written it") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // The producer's output, as floats, is the consumer's scales; until it is written they are NaN.
  const GemmProblem producer(testbed->gpu, {.labels = Labels(2048, 0), .n = 64, .k = 4096, .groups = 1});
  GemmProblem consumer(testbed->gpu, {.labels = Labels(2048, 0), .k = 128, .groups = 1});
  consumer.args.a_scales = producer.args.d;
  consumer.args.a_scale_stride = 32;
  for (const std::string& program : testbed->programs()) {
    const auto chain = [&](bool pdl) {
      consumer.poison();
      producer.poison();
      grouped_fp8_gemm(testbed->runtime, producer.args,
                       {.stream = testbed->gpu.stream(), .pdl = pdl, .max_sms = 2, .program = program});
      grouped_fp8_gemm(testbed->runtime, consumer.args,
                       {.stream = testbed->gpu.stream(), .pdl = pdl, .program = program});
    };
    chain(false);
    const Output in_order = consumer.output();
    CHECK(std::none_of(in_order.begin(), in_order.end(),
                       [](std::uint16_t bits) { return (bits & 0x7FFF) > 0x7F80; }));
    chain(true);
    CHECK((consumer.output() == in_order));
    const Graph graph(testbed->gpu, [&] { chain(true); });
    graph.replay();
    CHECK((consumer.output() == in_order));
  }
}

TEST_CASE("a refused call leaves the context usable") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const GemmProblem problem(testbed->gpu, mixed_runs());
  GroupedFp8GemmArgs spoiled = problem.args;
  spoiled.b = nullptr;
  CHECK(error_of([&] { grouped_fp8_gemm(testbed->runtime, spoiled); }).argument() == "b");
  CHECK(problem.judge(problem.run(testbed->runtime, testbed->gpu.launch())).all_right());
}

}  // namespace ingot::test
