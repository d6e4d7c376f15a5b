// `ingot bench`.
#include <algorithm>
#include <set>

#include "runtime/base/error.h"
#include "runtime/inspect/shape_file.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "tools/bench/gemm_bench.h"
#include "tools/bench/host_cost.h"
#include "tools/bench/swiglu_bench.h"
#include "tools/cli/output.h"

namespace ingot::cli {
namespace {

using namespace ingot::bench;

constexpr std::string_view kWorkload = "tools/bench/workloads/grouped_fp8_gemm.json";

struct Case {
  Shape shape;
  GemmShape gemm;
};

bool contains(const Strings& list, std::string_view item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

std::vector<Case> cases_of(const Arguments& arguments, const Registry& registry) {
  const std::vector<Shape> shapes =
      arguments.shapes.empty()
          ? parse_shapes(bench_sources().at(kWorkload), std::string(kWorkload), registry, arguments.op)
          : read_shapes(arguments.shapes, registry, arguments.op);
  const Strings known = names_of(shapes, [](const Shape& shape) { return shape.name; });
  for (const std::string& name : arguments.names) {
    if (!contains(known, name)) refuse("--name", "names an {}", unknown_name("shape", name, known));
  }
  std::vector<Case> cases;
  std::set<std::string> unchecked;
  for (const Shape& shape : shapes) {
    if (!arguments.names.empty() && !contains(arguments.names, shape.name)) continue;
    if (&shape.op->definition != &ops::grouped_fp8_gemm::kDefinition) {
      unchecked.insert(shape.op->manifest.op);
      continue;
    }
    for (const std::string& id : arguments.programs) {
      if (id != "all") (void)shape.op->program(id);
    }
    cases.push_back({shape, gemm_shape_of(*shape.op, shape.values)});
  }
  const std::string reason =
      "there is no reference to check the results of " + join({unchecked.begin(), unchecked.end()});
  if (cases.empty()) refuse("shapes", "holds nothing to time: {}", reason);
  if (!unchecked.empty()) fmt::print(stderr, "skipped: {}\n", reason);
  return cases;
}

// An empty ID stands for the routed program.
Strings programs_to_run(const Arguments& arguments, const Shape& shape, const Environment& environment) {
  if (!contains(arguments.programs, "all")) {
    return arguments.programs.empty() ? Strings{""} : arguments.programs;
  }
  FeatureValues values = shape.values;
  shape.op->check_and_complete(values);
  Strings ids;
  for (const Program& program : shape.op->manifest.programs) {
    if (can_run(program, environment, values)) ids.push_back(program.id);
  }
  return ids;
}

Report host_costs(const Arguments& arguments, const std::vector<Case>& cases, Gpu& gpu, Runtime& runtime) {
  Report rows = Report::array();
  for (const Case& each : cases) {
    for (const std::string& program : programs_to_run(arguments, each.shape, gpu.environment())) {
      const std::optional<HostCost> cost =
          measure_host_cost(gpu, runtime, each.gemm, program, arguments.repeats);
      if (!cost) continue;
      rows.push_back({{"op", each.shape.op->manifest.op},
                      {"program", cost->program},
                      {"from", cost->compiled ? "compiler" : "cache"},
                      {"first_call_ms", rounded(cost->first_call_ms, 2)},
                      {"call_us", rounded(cost->call_us.median, 2)},
                      {"prepared_us", rounded(cost->prepared_us.median, 2)},
                      {"bare_launch_us", rounded(cost->bare_launch_us.median, 2)},
                      {"x_bare", rounded(cost->call_us.median / cost->bare_launch_us.median, 2)}});
    }
  }
  return rows;
}

void run_case(const Arguments& arguments, const Case& each, Gpu& gpu, Runtime& runtime, ColdTimer& timer,
              Report& results) {
  const GemmProblem problem(gpu, each.gemm, random_labels(each.gemm, arguments.seed),
                            arguments.scale_layout == "mn" ? ScaleLayout::mn_major : ScaleLayout::k_major,
                            arguments.seed);
  const double floor =
      floor_us(timer, problem,
               arguments.dense_tflops > 0 ? arguments.dense_tflops : default_dense_tflops(gpu.environment()));
  std::optional<SwigluBench> fused;
  if (each.gemm.epilogue == Epilogue::swiglu) fused.emplace(gpu, runtime, problem);
  for (const std::string& program : programs_to_run(arguments, each.shape, gpu.environment())) {
    Launch launch = gpu.launch();
    launch.program = program;
    const auto measure = [&](bool with_hint) {
      return fused ? fused->check_and_time(timer, launch, with_hint)
                   : check_and_time(timer, runtime, problem, launch, with_hint);
    };
    const Measurement hinted = measure(true);
    Report& row = results.emplace_back(Report{{"op", each.shape.op->manifest.op},
                                              {"name", each.shape.name},
                                              {"program", hinted.program},
                                              {"correct", hinted.verdict.correct()},
                                              {"us", rounded(hinted.us.median, 1)},
                                              {"min_us", rounded(hinted.us.min, 1)},
                                              {"max_us", rounded(hinted.us.max, 1)},
                                              {"floor_us", rounded(floor, 1)},
                                              {"x_floor", rounded(hinted.us.median / floor, 2)},
                                              {"relative_error", rounded(hinted.verdict.relative_error, 6)},
                                              {"wrong_elements", hinted.verdict.wrong_elements},
                                              {"written_padding", hinted.verdict.written_padding}});
    if (!program.empty()) continue;
    if (fused) row["unfused_us"] = rounded(fused->time_separate_steps(timer).median, 1);
    const Measurement unhinted = measure(false);
    row.update({{"no_hint_program", unhinted.program},
                {"no_hint_us", rounded(unhinted.us.median, 1)},
                {"correct", hinted.verdict.correct() && unhinted.verdict.correct()}});
  }
}

}  // namespace

int bench(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  const std::vector<Case> cases = cases_of(arguments, engine_of(runtime).registry());
  Gpu gpu(engine_of(runtime).settings(), arguments.device);
  const Report programs = host_costs(arguments, cases, gpu, runtime);

  ColdTimer timer(gpu, arguments.repeats);
  const bool from_events = !timer.fallback_reason().empty();
  if (from_events) {
    fmt::print(stderr, "timing with events, which add a few microseconds: {}\n", timer.fallback_reason());
  }
  Report results = Report::array();
  std::size_t started = 0;
  for (const Case& each : cases) {
    fmt::print(stderr, "[{}/{}] {}\n", ++started, cases.size(), each.shape.name);
    run_case(arguments, each, gpu, runtime, timer, results);
  }

  const Environment& device = gpu.environment();
  if (arguments.json) {
    print_json({{"gpu", device.gpu_name},
                {"sm_count", static_cast<int>(device.sm_count)},
                {"cuda", gpu.driver().version.text()},
                {"timer", from_events ? "events" : "cupti"},
                {"repeats", arguments.repeats},
                {"results", results},
                {"programs", programs}});
  } else {
    fmt::print("{}, {} SMs: the median of {} calls on a cold L2, from {}\n", device.gpu_name, device.sm_count,
               arguments.repeats, from_events ? "events" : "CUPTI");
    print_table(results, {"name", "program", "correct", "us", "min_us", "max_us", "floor_us", "x_floor",
                          "no_hint_us", "unfused_us"});
    fmt::print("\nOn the host:\n");
    print_table(programs,
                {"program", "from", "first_call_ms", "call_us", "prepared_us", "bare_launch_us", "x_bare"});
  }
  const auto correct = [](const Report& row) { return row["correct"].get<bool>(); };
  return std::all_of(results.begin(), results.end(), correct) ? kSuccess : kFailure;
}

}  // namespace ingot::cli
