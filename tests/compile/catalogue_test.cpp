// The build check on every shipped program, for every target that it lists.
#include "runtime/engine/prewarm.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tools/bench/gpu.h"

namespace ingot::test {
namespace {

// sm_103a and sm_100f differ from sm_100a in few programs, and the tests of machine code compile those.
enum class Breadth { every_program, every_program_of_main_targets, one_of_each_source };

void check_catalogue(Engine& engine, Breadth breadth) {
  PrewarmPlan plan;
  std::set<std::pair<std::string, Target>> sources;
  for (const Operator& op : engine.registry().operators()) {
    for (const Program& program : op.manifest.programs) {
      for (const Build& build : program.builds) {
        const bool similar = build.target == Target::sm_103a || build.target == Target::sm_100f;
        const bool sampled =
            breadth == Breadth::one_of_each_source || (breadth != Breadth::every_program && similar);
        if (sampled && !sources.emplace(program.source, build.target).second) continue;
        if (engine.store().compiler().knows(build.target)) plan.add(program, Platform::of(build.target));
      }
    }
  }
  REQUIRE(plan.jobs.size() >= 4);
  run_prewarm(engine.store(), plan.jobs, {.threads = 2});
  for (const PrewarmJob& job : plan.jobs) {
    INFO(job.program->name() << " for " << name_of(job.builds.front()->target));
    REQUIRE_FALSE(job.error.has_value());
    const Build& build = *job.binary->build;
    const Resources& used = job.binary->cubin.resources;
    CHECK(used.spill_bytes == 0);
    CHECK(used.stack_bytes == 0);
    CHECK(used.registers * build.threads * build.blocks_per_sm <= 65536);
    CHECK(build.shared_bytes * build.blocks_per_sm <= max_shared_bytes(build.target));
  }
}

void check_all_with(const std::string& nvrtc, Breadth breadth = Breadth::every_program) {
  RuntimeOptions options = shared_cache_options();
  options.nvrtc = nvrtc;
  Runtime runtime(options);
  check_catalogue(engine_of(runtime), breadth);
  Engine helpers(Settings(options), bench::helper_sources(), bench::kHelperDefinitions);
  check_catalogue(helpers, Breadth::every_program);
}

}  // namespace

TEST_CASE("D1, D7: every shipped program compiles from its own headers, and fits") {
  check_all_with(usual_nvrtc());
}

TEST_CASE("D7: a program of each source compiles and fits with the oldest NVRTC too") {
  const std::string oldest = environment_variable("INGOT_TEST_OLDEST_NVRTC");
  if (oldest.empty()) return skip("INGOT_TEST_OLDEST_NVRTC is not set");
  check_all_with(oldest, Breadth::one_of_each_source);
}

TEST_CASE("D7: the shipped programs compile and fit with the newer NVRTC too") {
  if (newer_nvrtc().empty()) return skip("INGOT_TEST_NEWER_NVRTC is not set");
  check_all_with(newer_nvrtc(), Breadth::every_program_of_main_targets);
}

}  // namespace ingot::test
