#include "runtime/inspect/prewarm_report.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/engine/job_limit.h"
#include "runtime/inspect/platforms.h"
#include "runtime/inspect/shape_file.h"

namespace ingot {
namespace {

void plan_shapes(const Operator& op, const Platform& platform, const std::vector<Shape>& shapes,
                 PrewarmPlan& plan) {
  std::vector<FeatureValues> calls;
  for (const Shape& shape : shapes) {
    if (shape.op != &op) continue;
    calls.push_back(shape.values);
    FeatureValues completed = shape.values;
    op.check_and_complete(completed);
    const std::string reason = why_unrouted(op, {platform.devices.front(), platform.targets}, completed);
    // That knows no SM count or library, one of which may give it a route.
    if (!reason.empty() && programs_serving(op, platform, {shape.values}).empty())
      plan.unrouted.push_back(
          fmt::format("{} {} on {}: {}", op.manifest.op, shape.name, platform.name, reason));
  }
  if (calls.empty()) return;
  const std::set<const Program*> needed = programs_serving(op, platform, calls);
  if (needed.empty()) {
    plan.unserved.push_back(fmt::format("{} has no program for {}", op.manifest.op, platform.name));
  }
  for (const Program* program : needed) plan.add(*program, platform);
}

}  // namespace

PrewarmPlan plan_prewarm(Engine& engine, const PrewarmRequest& request) {
  const std::vector<const Operator*> operators = engine.registry().matching_with_callees(request.op);
  std::vector<Shape> shapes;
  if (!request.shapes.empty()) shapes = read_shapes(request.shapes, engine.registry(), request.op);
  for (Shape& shape : shapes) impose_settings(engine.settings(), shape);
  const bool may_compile = !request.check && !engine.settings().no_compile;

  PrewarmPlan plan;
  for (const Platform& platform : platforms_of(request.arch, engine)) {
    // A demanded target that the compiler lacks is an error even if no program lists it.
    if (may_compile && platform.names_target && nvrtc_needed_for(platform.targets.front()) > kFamilyNvrtc) {
      engine.store().compiler().require(platform.targets.front());
    }
    const auto listed = [&](const Operator* op) {
      return !Environment{platform.devices.front(), platform.targets}.programs_of(op->manifest).empty();
    };
    for (const Operator* op : operators) {
      if (!shapes.empty()) {
        plan_shapes(*op, platform, shapes, plan);
        continue;
      }
      for (const Program& program : op->manifest.programs) plan.add(program, platform);
      if (op->manifest.signature && !listed(op)) {
        plan.notices.push_back(fmt::format("{} has no program for {}", op->manifest.op, platform.name));
      }
    }
    // An empty cache must not pass for a complete one.
    if (request.check && shapes.empty() && std::none_of(operators.begin(), operators.end(), listed)) {
      plan.unserved.push_back(fmt::format("there is no program for {}", platform.name));
    }
  }
  return plan;
}

void run_plan(Engine& engine, const PrewarmRequest& request, PrewarmPlan& plan,
              const std::function<void(const PrewarmJob&)>& progress) {
  if (request.jobs < 0) refuse("jobs", "must not be negative, but it is {}", request.jobs);
  std::optional<Version> driver;
  if (request.arch.empty()) driver = engine.driver().version;
  run_prewarm(engine.store(), plan.jobs,
              {request.jobs > 0 ? request.jobs : compile_job_limit(usable_cpus()), request.check, progress,
               driver, plan.local_driver});
}

std::string_view target_of(const PrewarmJob& job) {
  return name_of((job.binary ? job.binary->build : job.builds.front())->target);
}

std::string outcome_of(const PrewarmJob& job) {
  if (job.error) return "failed";
  return job.binary->compiled ? "compiled" : "cached";
}

Report identify(const PrewarmJob& job) {
  Report row = {{"op", job.program->op}, {"id", job.program->id}, {"target", target_of(job)}};
  if (job.binary) row["key"] = job.binary->key;
  return row;
}

Report prewarm_report(const PrewarmPlan& plan, double seconds) {
  std::map<std::string, std::size_t> counts = {{"failed", plan.unserved.size()}};
  Report rows = Report::array();
  for (const PrewarmJob& job : plan.jobs) {
    ++counts[outcome_of(job)];
    Report& row = rows.emplace_back(identify(job));
    row.update({{"outcome", outcome_of(job)}, {"seconds", rounded(job.seconds, 4)}});
    if (job.error) row["error"] = job.error->what();
  }
  return {{"compiled", counts["compiled"]},
          {"cached", counts["cached"]},
          {"failed", counts["failed"]},
          {"skipped", plan.skipped},
          {"unserved", plan.unserved},
          {"unrouted", plan.unrouted},
          {"programs", rows},
          {"seconds", rounded(seconds, 4)}};
}

void require_success(const PrewarmPlan& plan) {
  Strings reasons = plan.unserved;
  ErrorCode code = ErrorCode::no_route;
  for (const PrewarmJob& job : plan.jobs) {
    if (!job.error) continue;
    if (reasons.empty()) code = job.error->code();
    reasons.push_back(fmt::format("{} for {}: {}", job.program->name(), target_of(job), job.error->what()));
  }
  if (!plan.unserved.empty()) reasons.insert(reasons.end(), plan.unrouted.begin(), plan.unrouted.end());
  if (!reasons.empty()) throw Error(code, join(reasons, "\n"));
}

}  // namespace ingot
