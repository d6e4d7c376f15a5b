// `ingot prewarm` and `ingot programs`.
#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/stopwatch.h"
#include "runtime/catalog/proof.h"
#include "runtime/engine/job_limit.h"
#include "runtime/engine/prewarm.h"
#include "tools/cli/output.h"
#include "tools/cli/platforms.h"
#include "tools/shapes/shape_file.h"

namespace ingot::cli {
namespace {

void plan_shapes(const Operator& op, const Platform& platform, const std::vector<Shape>& shapes,
                 PrewarmPlan& plan) {
  std::vector<FeatureValues> calls;
  for (const Shape& shape : shapes) {
    if (shape.op == &op) calls.push_back(shape.values);
  }
  if (calls.empty()) return;
  const std::set<const Program*> needed = programs_serving(op, platform, calls);
  if (needed.empty()) {
    plan.unserved.push_back(fmt::format("{} has no program for {}", op.manifest.op, platform.name));
  }
  for (const Program* program : needed) plan.add(*program, platform);
}

PrewarmPlan make_plan(const Arguments& arguments, Engine& engine) {
  const std::vector<const Operator*> operators = engine.registry().matching(arguments.op);
  std::vector<Shape> shapes;
  if (!arguments.shapes.empty()) shapes = read_shapes(arguments.shapes, engine.registry(), arguments.op);
  const bool may_compile = !arguments.check && !engine.settings().no_compile;

  PrewarmPlan plan;
  for (const Platform& platform : platforms_of(arguments, engine)) {
    // A demanded target that the compiler lacks is an error even if no program lists it.
    if (may_compile && platform.names_target && nvrtc_needed_for(platform.targets.front()) > kOldestNvrtc) {
      engine.store().compiler().require(platform.targets.front());
    }
    for (const Operator* op : operators) {
      if (!shapes.empty()) {
        plan_shapes(*op, platform, shapes, plan);
      } else {
        for (const Program& program : op->manifest.programs) plan.add(program, platform);
      }
    }
    // An empty cache must not pass for a complete one.
    const auto listed = [&](const Operator* op) {
      return std::any_of(
          op->manifest.programs.begin(), op->manifest.programs.end(),
          [&](const Program& program) { return !program.builds_for(platform.targets).empty(); });
    };
    if (arguments.check && shapes.empty() && std::none_of(operators.begin(), operators.end(), listed)) {
      plan.unserved.push_back(fmt::format("there is no program for {}", platform.name));
    }
  }
  for (const std::string& reason : plan.skipped) fmt::print(stderr, "skipped: {}\n", reason);
  for (const std::string& reason : plan.unserved) fmt::print(stderr, "failed: {}\n", reason);
  return plan;
}

std::string_view target_of(const PrewarmJob& job) {
  return name_of((job.binary ? job.binary->build : job.builds.front())->target);
}

std::string outcome_of(const PrewarmJob& job) {
  if (!job.error.empty()) return "failed";
  return job.binary->compiled ? "compiled" : "cached";
}

void run_plan(const Arguments& arguments, Engine& engine, PrewarmPlan& plan, bool mention_cached) {
  std::size_t done = 0;
  const auto progress = [&](const PrewarmJob& job) {
    const std::string outcome = outcome_of(job);
    ++done;
    if (outcome == "cached" && !mention_cached) return;
    const std::string detail = outcome == "failed"     ? ": " + job.error
                               : outcome == "compiled" ? fmt::format(" in {:.2f} s", job.seconds)
                                                       : "";
    fmt::print(stderr, "[{}/{}] {} for {}: {}{}\n", done, plan.jobs.size(), job.program->name(),
               target_of(job), outcome, detail);
  };
  std::optional<Version> driver;
  if (arguments.architectures.empty()) driver = engine.driver().version;
  run_prewarm(engine.store(), plan.jobs,
              {arguments.jobs > 0 ? arguments.jobs : compile_job_limit(usable_cpus()), arguments.check,
               progress, driver});
}

Report identify(const PrewarmJob& job) {
  Report row = {{"op", job.program->op}, {"id", job.program->id}, {"target", target_of(job)}};
  if (job.binary) row["key"] = job.binary->key;
  return row;
}

}  // namespace

int prewarm(const Arguments& arguments) {
  const Stopwatch stopwatch;
  Runtime runtime(arguments.runtime);
  Engine& engine = engine_of(runtime);
  PrewarmPlan plan = make_plan(arguments, engine);
  run_plan(arguments, engine, plan, true);

  std::map<std::string, std::size_t> counts = {{"failed", plan.unserved.size()}};
  Report rows = Report::array();
  for (const PrewarmJob& job : plan.jobs) {
    ++counts[outcome_of(job)];
    Report& row = rows.emplace_back(identify(job));
    row.update({{"outcome", outcome_of(job)}, {"seconds", rounded(job.seconds, 4)}});
    if (!job.error.empty()) row["error"] = job.error;
  }
  if (arguments.json) {
    print_json({{"compiled", counts["compiled"]},
                {"cached", counts["cached"]},
                {"failed", counts["failed"]},
                {"skipped", plan.skipped},
                {"unserved", plan.unserved},
                {"programs", rows},
                {"seconds", rounded(stopwatch.seconds(), 4)}});
  } else {
    fmt::print("{} compiled, {} cached, {} failed, {} skipped in {:.3f} s\n", counts["compiled"],
               counts["cached"], counts["failed"], plan.skipped.size(), stopwatch.seconds());
  }
  return counts["failed"] == 0 ? kSuccess : kFailure;
}

int programs(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  Engine& engine = engine_of(runtime);
  PrewarmPlan plan = make_plan(arguments, engine);
  run_plan(arguments, engine, plan, false);

  const ProofRecord proof(engine.registry().sources().at(kProofPath));
  Report rows = Report::array();
  for (const PrewarmJob& job : plan.jobs) {
    if (!job.binary) continue;
    const Build& build = *job.binary->build;
    const Resources& used = job.binary->cubin.resources;
    rows.emplace_back(identify(job))
        .update({{"threads", build.threads},
                 {"cluster", build.cluster},
                 {"shared_bytes", build.shared_bytes},
                 {"registers", used.registers},
                 {"spill_bytes", used.spill_bytes},
                 {"stack_bytes", used.stack_bytes},
                 {"status", proof.status(job.binary->key)},
                 {"params", job.program->params},
                 {"description", job.program->description}});
  }
  if (arguments.json) {
    print_json({{"programs", rows}, {"skipped", plan.skipped}});
  } else {
    print_table(rows, {"op", "id", "target", "threads", "cluster", "shared_bytes", "registers", "spill_bytes",
                       "status"});
  }
  return rows.size() == plan.jobs.size() ? kSuccess : kFailure;
}

}  // namespace ingot::cli
