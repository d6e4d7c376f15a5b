// A host that stalls, or runs short of something, costs a server time at most.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <thread>

#include "jit_cache/maintenance.h"
#include "runtime/base/stopwatch.h"
#include "runtime/engine/prewarm.h"
#include "tests/support/catch.h"
#include "tests/support/file_faults.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

constexpr std::array kHopperToys = {"anywhere", "family", "narrow", "greedy"};

// Lowers a limit of the process for its lifetime.
class LimitScope {
 public:
  LimitScope(decltype(RLIMIT_AS) resource, rlim_t most) : resource_(resource) {
    ::getrlimit(resource_, &before_);
    const rlimit lowered{most, before_.rlim_max};
    ::setrlimit(resource_, &lowered);
  }
  LimitScope(const LimitScope&) = delete;
  LimitScope& operator=(const LimitScope&) = delete;
  ~LimitScope() { ::setrlimit(resource_, &before_); }

 private:
  decltype(RLIMIT_AS) resource_;
  rlimit before_{};
};

jit_cache::BuildLock lock_toy(Engine& engine, const char* id) {
  const Program& program = engine.registry().named("toy").program(id);
  const CompileUnit unit(engine.registry().sources(), program, *program.build_for(Target::sm_90a));
  return engine.store().cache().lock({"sm_90a", unit.key, engine.store().nvrtc_file().build_id});
}

// All that a start-up spent but for compiling.
double seconds_waited_in_preload(Engine& engine) {
  engine.store().compiler(engine.driver().version);
  const Stopwatch stopwatch;
  engine.preload(0, "toy");
  return stopwatch.seconds() - engine.counters().compile_seconds;
}

}  // namespace

TEST_CASE_METHOD(ToyFixture, "C2: however many compiles have stalled elsewhere, a process waits once") {
  const auto peer = start();
  const std::array stalled = {lock_toy(*peer, "anywhere"), lock_toy(*peer, "family"),
                              lock_toy(*peer, "narrow"), lock_toy(*peer, "greedy")};
  patience = std::chrono::seconds(2);
  const double waited = seconds_waited_in_preload(*start());
  CHECK((waited >= 2 && waited < 4));
  CHECK(contains(log.messages(LogLevel::warning).at(0), "stalled"));
}

TEST_CASE_METHOD(ToyFixture, "C2: a hung file system costs one wait, and is used again once it answers") {
  const FileFault fault = GENERATE(FileFault::reads_hang, FileFault::writes_hang, FileFault::locks_hang);
  for (const char* program : {"anywhere", "family"}) prepare_toy(*start(), program);
  patience = std::chrono::seconds(1);
  const auto engine = start();
  double waited = 0;
  {
    const FaultScope scope(fault);
    waited = seconds_waited_in_preload(*engine);
  }
  CHECK((waited >= 1 && waited < 2));
  CHECK(engine->counters().loads == kHopperToys.size());
  CHECK(contains(join(log.messages(LogLevel::warning)), "does not answer"));
  for (const char* program : kHopperToys) {
    while (!prepare_toy(*engine, program).unsaved_reason.empty()) ::usleep(1000);
  }
  CHECK(jit_cache::survey({options.cache_dir, true}).size() == kHopperToys.size());
}

TEST_CASE_METHOD(ToyFixture,
                 "C8: a file-size limit kills no server, through its cache, its recording or its log") {
  options.record_shapes = scratch / "shapes.jsonl";
  options.log = log_to_stderr(LogLevel::info);
  const auto engine = start();
  CHECK(wait_for(spawn([&] {
          ::dup2(File(scratch / "log", O_WRONLY | O_CREAT).descriptor(), STDERR_FILENO);
          const LimitScope limit(RLIMIT_FSIZE, 0);
          engine->record(engine->registry().named("toy"), toy_call(1), toy_call(1));
          call_toy(*engine);
          return contains(prepare_toy(*engine, "anywhere").unsaved_reason, "File too large") ? 0 : 1;
        })) == 0);
  CHECK(files_under(options.cache_dir).empty());
}

TEST_CASE_METHOD(ToyFixture, "S5: a cache that is out of reach does not pass for an empty one") {
  prepare_toy(*start(), "anywhere");
  options.no_compile = true;
  options.readonly_cache_dirs = {scratch / "mistyped"};
  const auto engine = start();
  // First, since the undefined-behaviour sanitizer needs a descriptor when it first meets a class.
  check_error(error_of([&] { call_toy(*engine, "family"); }), ErrorCode::not_cached,
              {"mistyped does not exist"});
  const auto without_descriptors = [&] {
    const LimitScope limit(RLIMIT_NOFILE, 0);
    call_toy(*engine);
  };
  check_error(error_of(without_descriptors), ErrorCode::not_cached, {"Too many open files"});
  CHECK_FALSE(call_toy(*engine).record.compiled);
}

TEST_CASE_METHOD(ToyFixture, "D5: a compile that fails for lack of memory is tried again") {
  options.nvrtc = INGOT_STARVED_NVRTC;
  const auto engine = start();
  for (const char* cause : {"NVRTC_ERROR_OUT_OF_MEMORY", "catastrophic error: out of memory",
                            "NVRTC_ERROR_COMPILATION", "NVRTC_ERROR_OUT_OF_MEMORY"}) {
    check_error(error_of([&] { call_toy(*engine); }), ErrorCode::compile_failed, {cause});
  }
  CHECK(engine->counters().compile_failures == 4);
}

TEST_CASE_METHOD(ToyFixture, "an interrupted prewarm stops waiting, and starts nothing more") {
  const auto engine = start();
  const jit_cache::BuildLock stalled = lock_toy(*engine, "anywhere");
  PrewarmPlan plan;
  for (const char* id : kHopperToys)
    plan.add(engine->registry().named("toy").program(id), Platform::parse("sm_90"));
  const Stopwatch stopwatch;
  {
    const std::jthread prewarming([&](std::stop_token token) {
      const InterruptionScope scope(std::move(token));
      run_prewarm(engine->store(), plan.jobs, {});
    });
    ::usleep(200'000);
  }
  CHECK(stopwatch.seconds() < 10);
  CHECK(engine->counters().compiles == 0);
  CHECK(call_toy(*engine, "family").record.compiled);
}

}  // namespace ingot::test
