#include "runtime/engine/prewarm.h"

#include <algorithm>

#include "runtime/engine/job_limit.h"
#include "tests/support/catch.h"
#include "tests/support/file_faults.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

Strings ids_serving(const Engine& engine, const std::vector<FeatureValues>& calls) {
  return names_of(programs_serving(engine.registry().named("toy"), Platform::parse("sm_90"), calls),
                  [](const Program* program) { return program->id; });
}

// One letter for each job: compiled, found, or error.
std::string outcomes(Engine& engine, const PrewarmOptions& options) {
  PrewarmPlan plan;
  for (const Program& program : engine.registry().named("toy").manifest.programs) {
    plan.add(program, Platform::parse("sm_90"));
  }
  run_prewarm(engine.store(), plan.jobs, options);
  std::string letters;
  for (const PrewarmJob& job : plan.jobs) {
    letters += job.error ? 'e' : job.binary->compiled ? 'c' : 'f';
  }
  return letters;
}

std::string outcomes(const ToyFixture& fixture, bool check_only) {
  return outcomes(*fixture.start(), {1, check_only});
}

}  // namespace

TEST_CASE_METHOD(ToyFixture, "S2: shapes stand for every row count between them, for their own layer") {
  override_with(R"({"id": "few", "when": {"rows": {"max": 10}}, "use": ["narrow"]},
                   {"id": "some", "when": {"rows": {"max": 100}}, "use": ["family"]},
                   {"id": "most", "when": {"rows": {"min": 5000}}, "use": ["greedy"]})");
  const auto engine = start();
  CHECK(ids_serving(*engine, {toy_call(5)}) == Strings{"narrow"});
  CHECK(ids_serving(*engine, {toy_call(5, 64), toy_call(1000, 128)}) == Strings{"anywhere", "narrow"});
  const Strings needed = ids_serving(*engine, {toy_call(5), toy_call(1000)});
  CHECK(needed == Strings{"anywhere", "family", "narrow"});

  for (const std::string& id : needed) prepare_toy(*engine, id);
  options.no_compile = true;
  const auto server = start();
  for (int rows = 5; rows <= 1000; ++rows) call_toy(*server, {}, 0, toy_call(rows));
  CHECK((server->counters().loads == 3 && driver.launches == 996));
}

TEST_CASE_METHOD(ToyFixture,
                 "S2: shapes cover calls without their hint, and any device of the architecture") {
  override_with(R"({"id": "small_gpu", "env": {"sm_count": {"max": 100}}, "use": ["greedy"]},
                   {"id": "sparse", "when": {"density": {"max": 1}}, "use": ["narrow"]})");
  FeatureValues hinted = toy_call(1000);
  hinted[kHint] = 3;
  CHECK(ids_serving(*start(), {hinted}) == Strings{"anywhere", "narrow", "greedy"});
}

TEST_CASE_METHOD(ToyFixture, "S7: one failure stops no other job, and a rerun does only what is left") {
  const std::string sound(sources[kToyKernel]);
  const std::string faulty = sound + "static_assert(VALUE != 2);";
  sources[kToyKernel] = faulty;
  CHECK(outcomes(*this, true) == "eeee");
  CHECK(outcomes(*this, false) == "cecc");
  fs::remove(files_under(options.cache_dir).at(0));
  const std::string rerun = outcomes(*this, false);
  CHECK((std::count(rerun.begin(), rerun.end(), 'c') == 1 && rerun[1] == 'e'));
  CHECK(outcomes(*this, true) == "feff");
}

TEST_CASE_METHOD(ToyFixture, "S7: what could not be saved has not been prewarmed, until there is room") {
  const auto engine = start();
  std::string letters;
  {
    const FaultScope scope(FileFault::disk_full);
    letters = outcomes(*engine, {});
  }
  CHECK(letters == "eeee");
  CHECK(outcomes(*engine, {}) == "cccc");
  CHECK(outcomes(*this, true) == "ffff");
}

TEST_CASE_METHOD(ToyFixture, "S7, C9: prewarm puts back what was pruned since its runtime compiled it") {
  const auto engine = start();
  CHECK(outcomes(*engine, {}) == "cccc");
  fs::remove_all(options.cache_dir);
  CHECK(outcomes(*engine, {}) == "cccc");
  CHECK(outcomes(*this, true) == "ffff");
  CHECK(engine->counters().compiles == 4);
}

TEST_CASE_METHOD(ToyFixture,
                 "S1: children forked after a parallel prewarm serve from it, and compile the rest") {
  driver.gpus.push_back({10, 0, "NVIDIA B200", 148});
  const auto engine = start();
  REQUIRE(outcomes(*engine, {.threads = 3}) == "cccc");
  REQUIRE(driver.retained_contexts == 0);
  std::array<pid_t, 4> children{};
  for (pid_t& child : children) {
    child = spawn([&] {
      engine->preload(0, "toy");
      if (engine->counters().hits != 4) return 97;
      call_toy(*engine, "anywhere", 1);
      return static_cast<int>(engine->counters().compiles) - 4;
    });
  }
  std::multiset<int> compiles;
  for (const pid_t child : children) compiles.insert(wait_for(child));
  CHECK(compiles == std::multiset{0, 0, 0, 1});
  CHECK_FALSE(call_toy(*engine, "anywhere", 1).record.compiled);
}

TEST_CASE_METHOD(ToyFixture, "D2: a complete cache passes prewarm and its check with no NVRTC") {
  CHECK(outcomes(*this, false) == "cccc");
  options.nvrtc = scratch / "absent.so";
  CHECK(outcomes(*this, false) == "ffff");
  CHECK(outcomes(*this, true) == "ffff");
}

TEST_CASE("S6: parallel compiles stay inside the machine's and the container's limits") {
  const auto [file, contents, jobs] = GENERATE(table<std::string, std::string, int>({
      {"unrelated", "", 64},
      {"proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable:    2097152 kB\n", 4},
      {"proc/meminfo", "MemAvailable: 1 kB\n", 1},
      {"sys/fs/cgroup/cpu.max", "250000 100000\n", 3},
      {"sys/fs/cgroup/cpu.max", "max 100000\n", 64},
      {"sys/fs/cgroup/pods/memory.max", "1073741824\n", 2},
      {"sys/fs/cgroup/pods/mine/memory.max", "max\n", 64},
      {"sys/fs/cgroup/others/memory.max", "1073741824\n", 64},
      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "500000\n", 5},
      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n", 64},
      {"sys/fs/cgroup/memory/memory.limit_in_bytes", "3221225472\n", 6},
  }));
  const Scratch root;
  root.write("proc/self/cgroup", "0::/pods/mine\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write(file, contents);
  CHECK(compile_job_limit(64, root.path()) == jobs);
}

}  // namespace ingot::test
