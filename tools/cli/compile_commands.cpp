// `ingot prewarm` and `ingot programs`.
#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/stopwatch.h"
#include "runtime/catalog/proof.h"
#include "runtime/compile/machine_code.h"
#include "runtime/inspect/platforms.h"
#include "runtime/inspect/prewarm_report.h"
#include "tools/cli/cases.h"
#include "tools/cli/model_command.h"
#include "tools/cli/output.h"
#include "tools/cli/progress.h"

namespace ingot::cli {
namespace {

// What is built for a named architecture should run on this host too, unless it takes a newer NVRTC to build.
std::optional<Version> driver_to_suit(const Engine& engine, const PrewarmPlan& plan) {
  try {
    const Version driver = driver_version(engine.settings().driver);
    const auto beyond = [&](const PrewarmJob& job) {
      return too_new_for(driver, nvrtc_needed_for(job.builds.front()->target)).has_value();
    };
    if (std::ranges::none_of(plan.jobs, beyond)) return driver;
  } catch (const Error&) {
    // A build host needs none.
  }
  return std::nullopt;
}

PrewarmPlan plan_and_run(const Arguments& arguments, Engine& engine) {
  const PrewarmRequest request{join(arguments.architectures), arguments.op, arguments.shapes, arguments.jobs,
                               arguments.check};
  PrewarmPlan plan = plan_prewarm(engine, request);
  if (!arguments.model.empty()) {
    const Strings needed = operators_of_model(arguments, engine.registry());
    std::erase_if(plan.jobs, [&](const PrewarmJob& job) {
      return !contains(needed, job.program->op) && !contains(needed, job.program->name());
    });
  }
  plan.local_driver = driver_to_suit(engine, plan);
  for (const std::string& reason : plan.notices) tell("skipped: {}\n", reason);
  for (const std::string& reason : plan.unrouted) tell("no program for {}\n", reason);
  for (const std::string& reason : plan.unserved) tell("failed: {}\n", reason);
  std::size_t done = 0;
  Progress progress(plan.jobs.size());
  run_plan(engine, request, plan, [&](const PrewarmJob& job) {
    const std::string line =
        fmt::format("{} for {}: {}", job.program->name(), target_of(job), outcome_of(job));
    ++done;
    if (job.error) {
      progress.erase();
      // An error is printable already, and may hold a compiler's log.
      fmt::print(stderr, "{}: {}\n", printable(line), job.error->what());
    } else if (arguments.verbose) {
      tell("[{}/{}] {} in {:.2f} s\n", done, plan.jobs.size(), line, job.seconds);
    } else if (job.binary->compiled) {
      progress.report(done, line);
    }
  });
  return plan;
}

// They have nothing to compile, so no plan holds them.
Report library_programs(const Arguments& arguments, Engine& engine, const ProofRecord& proof) {
  Report rows = Report::array();
  for (const Platform& platform : platforms_of(join(arguments.architectures), engine)) {
    for (const Operator* op : engine.registry().matching(arguments.op)) {
      for (const Program& program : op->manifest.programs) {
        const Builds builds = program.builds_for(platform.targets);
        if (!program.library || builds.empty()) continue;
        const Build& build = *builds.front();
        rows.push_back(
            {{"op", program.op},
             {"id", program.id},
             {"target", name_of(build.target)},
             {"library", program.backend()},
             {"min_version", Version::from_number(static_cast<int>(program.limits.back().min)).text()},
             {"status", proof.status(program, build,
                                     proof_key(engine.registry().sources(), op->manifest, program, build))},
             {"description", program.description}});
      }
    }
  }
  return rows;
}

}  // namespace

int prewarm(const Arguments& arguments) {
  const Stopwatch stopwatch;
  Runtime runtime(arguments.runtime);
  const PrewarmPlan plan = plan_and_run(arguments, engine_of(runtime));
  const Report report = prewarm_report(plan, stopwatch.seconds());
  const auto count = [&](const char* outcome) { return report[outcome].get<int>(); };
  if (arguments.json) {
    print_json(report);
  } else {
    show("{} compiled, {} cached, {} failed in {:.3f} s\n", count("compiled"), count("cached"),
         count("failed"), stopwatch.seconds());
  }
  return count("failed") == 0 ? kSuccess : kFailure;
}

int programs(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  Engine& engine = engine_of(runtime);
  const PrewarmPlan plan = plan_and_run(arguments, engine);

  const ProofRecord proof(engine.registry().sources().at(kProofPath));
  Report rows = Report::array();
  for (const PrewarmJob& job : plan.jobs) {
    if (!job.binary) continue;
    const Build& build = *job.binary->build;
    const Resources& used = job.binary->cubin.resources;
    const Proof* recorded = proof.find(*job.program, build);
    const std::string code = code_digest(job.binary->cubin.bytes, *job.program, build);
    rows.emplace_back(identify(job))
        .update({{"threads", build.threads},
                 {"cluster", build.cluster},
                 {"shared_bytes", build.shared_bytes},
                 {"registers", used.registers},
                 {"spill_bytes", used.spill_bytes},
                 {"stack_bytes", used.stack_bytes},
                 {"status", proof.status(*job.program, build, job.binary->key, code)},
                 {"code", code},
                 {"recorded_code", recorded != nullptr && recorded->code == code},
                 {"params", job.program->params},
                 {"description", job.program->description}});
  }
  const Report of_libraries = library_programs(arguments, engine, proof);
  if (arguments.json) {
    print_json({{"programs", rows}, {"library_programs", of_libraries}, {"skipped", plan.skipped}});
  } else {
    print_table(rows, {"op", "id", "target", "threads", "cluster", "shared_bytes", "registers", "spill_bytes",
                       "status"});
    if (!of_libraries.empty()) show("\n");
    print_table(of_libraries, {"op", "id", "target", "library", "min_version", "status"});
    const auto of_other_code = std::ranges::count_if(
        rows, [](const Report& row) { return row["status"] != "compiled" && row["recorded_code"] == false; });
    if (of_other_code > 0)
      show("\nFor {} of these the status is of the same source, but of other machine code.\n", of_other_code);
  }
  return rows.size() == plan.jobs.size() ? kSuccess : kFailure;
}

}  // namespace ingot::cli
