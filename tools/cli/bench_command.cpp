// `ingot bench`.
#include <algorithm>
#include <set>

#include "runtime/base/error.h"
#include "tools/cli/cases.h"
#include "tools/cli/output.h"

namespace ingot::cli {
namespace {

using namespace ingot::bench;

Strings meant_for(const Case& each, const Strings& programs) {
  Strings ids;
  for (const std::string& id : programs) {
    const Program* program = each.shape.op->manifest.find(id.substr(0, id.find(kShapeMark)));
    if (program != nullptr && each.benchmark->concerns(each.shape, *program)) ids.push_back(id);
  }
  return ids;
}

void keep_cases_of_named_programs(const Arguments& arguments, std::vector<Case>& cases) {
  Strings known;
  Strings used;
  for (const Case& each : cases) {
    for (const std::string& id : each.shape.op->manifest.program_ids()) {
      if (!contains(known, id)) known.push_back(id);
    }
    for (const std::string& id : meant_for(each, arguments.programs)) used.push_back(id);
  }
  for (const std::string& id : arguments.programs) {
    if (id == "all" || contains(used, id)) continue;
    if (!contains(known, id)) refuse("program", "names an {}", unknown_name("program", id, known));
    refuse("program", "names {}, which is for none of these shapes", id);
  }
  if (arguments.programs.empty() || contains(arguments.programs, "all")) return;
  const std::size_t skipped =
      std::erase_if(cases, [&](const Case& each) { return meant_for(each, arguments.programs).empty(); });
  if (skipped > 0) tell("skipped: {} of the shapes, which are for other programs\n", skipped);
}

// Removes them from `cases`.
Report take_inapplicable(std::vector<Case>& cases, const Environment& environment) {
  Report rows = Report::array();
  std::erase_if(cases, [&](const Case& each) {
    const std::string reason = each.benchmark->not_applicable(each.shape, environment);
    if (!reason.empty())
      rows.push_back({{"op", each.shape.op->manifest.op}, {"name", each.shape.name}, {"reason", reason}});
    return !reason.empty();
  });
  if (cases.empty()) {
    fail(ErrorCode::no_route, "none of these shapes applies to {}: {}", environment.gpu_name,
         rows.front()["reason"].get<std::string>());
  }
  return rows;
}

// An empty ID stands for the routed program.
Strings programs_to_run(const Arguments& arguments, const Case& each, const Environment& environment) {
  if (arguments.programs.empty()) return {""};
  return meant_for(each, contains(arguments.programs, "all") ? legal_programs(each.shape, environment)
                                                             : arguments.programs);
}

Launch launch_of(const Gpu& gpu, const std::string& program) {
  Launch launch = gpu.launch();
  launch.program = program;
  return launch;
}

Report host_costs(const Arguments& arguments, const std::vector<Case>& cases, Gpu& gpu, Runtime& runtime) {
  Report rows = Report::array();
  std::set<std::pair<const Operator*, std::string>> measured;
  for (const Case& each : cases) {
    for (const std::string& program : programs_to_run(arguments, each, gpu.environment())) {
      if (measured.contains({each.shape.op, program})) continue;
      const std::optional<HostCost> cost =
          each.benchmark->host_cost(gpu, runtime, each.shape, launch_of(gpu, program), arguments.repeats);
      if (!cost) continue;
      measured.emplace(each.shape.op, cost->program);
      Report& row = rows.emplace_back(Report{{"op", each.shape.op->manifest.op},
                                             {"program", cost->program},
                                             {"from", cost->compiled ? "compiler" : "cache"},
                                             {"first_call_ms", rounded(cost->first_call_ms, 2)},
                                             {"call_us", rounded(cost->call_us.median, 2)},
                                             {"prepared_us", rounded(cost->prepared_us.median, 2)}});
      if (!cost->bare_launch_us) continue;
      row["bare_launch_us"] = rounded(cost->bare_launch_us->median, 2);
      row["x_bare"] = rounded(cost->call_us.median / cost->bare_launch_us->median, 2);
    }
  }
  return rows;
}

void run_case(const Arguments& arguments, const Case& each, Gpu& gpu, Runtime& runtime, ColdTimer& timer,
              Report& results) {
  const std::unique_ptr<Trial> trial = each.benchmark->set_up(gpu, runtime, each.shape);
  const Bounds bounds = bounds_of(gpu, timer, trial->work(), arguments.dense_tflops);
  double floor = std::max(bounds.read_us, bounds.peak_us);
  std::vector<Outcome> outcomes;
  for (const std::string& program : programs_to_run(arguments, each, gpu.environment())) {
    Outcome outcome = trial->check(launch_of(gpu, program));
    trial->time(timer, launch_of(gpu, program), outcome);
    if (program.empty()) trial->add_alternatives(timer, outcome);
    // A call can beat the read, since its last writes stay in L2.
    if (outcome.correct) floor = std::min(floor, outcome.us.min);
    outcome.enqueue = {};  // it may hold a workspace
    outcomes.push_back(std::move(outcome));
  }
  for (const Outcome& outcome : outcomes) {
    Report& row = results.emplace_back(Report{{"op", each.shape.op->manifest.op},
                                              {"name", each.shape.name},
                                              {"program", outcome.program},
                                              {"correct", outcome.correct},
                                              {"us", rounded(outcome.us.median, 1)},
                                              {"min_us", rounded(outcome.us.min, 1)},
                                              {"max_us", rounded(outcome.us.max, 1)},
                                              {"floor_us", rounded(floor, 1)},
                                              {"x_floor", rounded(outcome.us.median / floor, 2)},
                                              {"read_us", rounded(bounds.read_us, 1)},
                                              {"peak_us", rounded(bounds.peak_us, 1)}});
    row.update(outcome.details);
  }
}

}  // namespace

int bench(const Arguments& arguments) {
  allow_concurrent_streams();
  Runtime runtime(arguments.runtime);
  const Benchmarks benchmarks = all_benchmarks(
      {.seed = arguments.seed,
       .scale_layout = arguments.scale_layout == "mn" ? ScaleLayout::mn_major : ScaleLayout::k_major,
       .skewed = arguments.skewed});
  std::vector<Case> cases = cases_of(arguments, engine_of(runtime).registry(), benchmarks);
  keep_cases_of_named_programs(arguments, cases);
  Gpu gpu(engine_of(runtime).settings(), arguments.device);
  const Report inapplicable = take_inapplicable(cases, gpu.environment());
  const Report programs = host_costs(arguments, cases, gpu, runtime);

  ColdTimer timer(gpu, arguments.repeats);
  const bool from_events = !timer.fallback_reason().empty();
  if (from_events) {
    tell("timing with events, which add a few microseconds: {}\n", timer.fallback_reason());
  }
  Report results = Report::array();
  std::size_t started = 0;
  for (const Case& each : cases) {
    tell("[{}/{}] {}\n", ++started, cases.size(), each.shape.name);
    try {
      run_case(arguments, each, gpu, runtime, timer, results);
    } catch (const Error& error) {
      // Ranks that did not get onto the GPU together leave it fit for the other shapes.
      if (error.code() != ErrorCode::peer_failed) throw;
      tell("ingot: {}\n", error.what());
      results.push_back({{"op", each.shape.op->manifest.op},
                         {"name", each.shape.name},
                         {"correct", false},
                         {"fault", error.what()}});
    }
  }

  const Environment& device = gpu.environment();
  if (arguments.json) {
    print_json({{"gpu", device.gpu_name},
                {"sm_count", static_cast<int>(device.sm_count)},
                {"cuda", gpu.driver().version.text()},
                {"timer", from_events ? "events" : "cupti"},
                {"repeats", arguments.repeats},
                {"results", results},
                {"not_applicable", inapplicable},
                {"programs", programs}});
  } else {
    show("{}, {} SMs: the median of {} calls on a cold L2, from {}\n", device.gpu_name, device.sm_count,
         arguments.repeats, from_events ? "events" : "CUPTI");
    print_table(results, {"name", "program", "correct", "us", "min_us", "max_us", "floor_us", "x_floor",
                          "no_hint_us", "unfused_us", "weight_read_us", "shape", "best_shape", "best_us"});
    show("\nOn the host:\n");
    print_table(programs,
                {"program", "from", "first_call_ms", "call_us", "prepared_us", "bare_launch_us", "x_bare"});
    for (const Report& row : inapplicable) {
      show("NOT APPLICABLE: {}: {}\n", row["name"].get<std::string>(), row["reason"].get<std::string>());
    }
  }
  const auto correct = [](const Report& row) { return row["correct"].get<bool>(); };
  return std::all_of(results.begin(), results.end(), correct) ? kSuccess : kFailure;
}

}  // namespace ingot::cli
