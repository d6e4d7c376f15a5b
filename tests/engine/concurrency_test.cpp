#include <unistd.h>

#include <future>
#include <latch>
#include <thread>

#include "jit_cache/maintenance.h"
#include "runtime/engine/prewarm.h"
#include "tests/support/catch.h"
#include "tests/support/file_faults.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

constexpr std::array kPrograms = {"anywhere", "family", "narrow"};

// Runs body(index) on that many threads, released together. Their exceptions come back here.
template <class Body>
void in_threads(int count, Body body) {
  std::latch gate(count);
  std::vector<std::future<void>> results;
  results.reserve(static_cast<std::size_t>(count));
  for (int index = 0; index < count; ++index) {
    results.push_back(std::async(std::launch::async, [&, index] {
      gate.arrive_and_wait();
      body(index);
    }));
  }
  for (std::future<void>& result : results) result.get();
}

// Starts the ranks at once on the fixture's cache, and returns how many compiles they made in all.
int compiles_of_ranks(const ToyFixture& fixture, std::size_t count) {
  std::array<int, 2> gate{};
  REQUIRE(::pipe(gate.data()) == 0);
  std::vector<pid_t> ranks(count);
  for (pid_t& rank : ranks) {
    rank = spawn([&] {
      const auto engine = fixture.start();
      engine->store().compiler(engine->driver().version);
      char byte = 0;
      ::close(gate[1]);
      if (::read(gate[0], &byte, 1) != 0) return 97;
      for (const char* program : kPrograms) call_toy(*engine, program);
      return static_cast<int>(engine->counters().compiles);
    });
  }
  for (const int end : gate) ::close(end);
  int compiles = 0;
  for (const pid_t rank : ranks) {
    const int status = wait_for(rank);
    REQUIRE((status >= 0 && status <= 3));
    compiles += status;
  }
  return compiles;
}

void check_cache_is_whole(const ToyFixture& fixture) {
  CHECK(files_under(fixture.options.cache_dir).size() == kPrograms.size());
  for (const jit_cache::Listing& listing : jit_cache::survey({fixture.options.cache_dir, true})) {
    CHECK(listing.damage.empty());
  }
}

}  // namespace

TEST_CASE_METHOD(ToyFixture, "C1: 32 processes on a cold cache compile each program once") {
  CHECK(compiles_of_ranks(*this, 32) == 3);
  check_cache_is_whole(*this);
}

TEST_CASE_METHOD(ToyFixture, "C3: eight processes succeed where locks do not work") {
  const FaultScope scope(GENERATE(FileFault::locks_unsupported, FileFault::locks_node_local));
  CHECK(compiles_of_ranks(*this, 8) >= 3);
  check_cache_is_whole(*this);
}

TEST_CASE_METHOD(ToyFixture, "C1, D6: threads that miss together compile once and load once for each device",
                 "[threads]") {
  driver.gpus.resize(2);
  const auto engine = start();
  std::atomic<int> misdirected = 0;
  in_threads(8, [&](int thread) {
    for (std::size_t call = 0; call < 60; ++call) {
      call_toy(*engine, kPrograms[(call + static_cast<std::size_t>(thread / 2)) % 3], thread % 2);
      if (last_fake_launch().device != thread % 2) ++misdirected;
      if (engine->loaded_programs().empty() || engine->counters().loads == 0) ++misdirected;
    }
  });
  CHECK(misdirected == 0);
  CHECK(driver.launches == 8 * 60);
  CHECK((engine->counters().compiles == 3 && engine->counters().loads == 6));
}

TEST_CASE_METHOD(ToyFixture, "C1: runtimes in one process share a compile through the cache", "[threads]") {
  std::atomic<std::uint64_t> compiles = 0;
  in_threads(4, [&](int /*thread*/) {
    const auto engine = start();
    call_toy(*engine);
    compiles += engine->counters().compiles;
  });
  CHECK(compiles == 1);
}

TEST_CASE_METHOD(ToyFixture, "C1: one slow program holds up neither warm calls nor other programs",
                 "[threads]") {
  const auto engine = start();
  call_toy(*engine);
  std::latch loading(1);
  std::latch others_done(1);
  std::atomic<bool> first = true;
  driver.on_load = [&] {
    if (first.exchange(false)) {
      loading.count_down();
      others_done.wait();
    }
    return CUDA_SUCCESS;
  };
  std::jthread slow([&] { call_toy(*engine, "family"); });
  loading.wait();
  call_toy(*engine);
  call_toy(*engine, "narrow");
  CHECK(driver.launches == 3);
  others_done.count_down();
}

TEST_CASE_METHOD(ToyFixture, "C9: starting while the cache is being pruned always succeeds", "[threads]") {
  std::atomic<bool> done = false;
  in_threads(2, [&](int thread) {
    while (thread == 0 && !done) {
      jit_cache::prune({options.cache_dir, true}, {.max_bytes = 0, .max_idle = std::nullopt});
      std::this_thread::sleep_for(std::chrono::microseconds(300));
    }
    const std::unique_ptr<void, std::function<void(void*)>> finish(&done, [&](void*) { done = true; });
    for (int round = 0; thread == 1 && round < 12; ++round) call_toy(*start());
  });
  CHECK(driver.launches == 12);
  CHECK(log.messages(LogLevel::warning).empty());
}

TEST_CASE_METHOD(ToyFixture, "S1: prewarm runs in parallel, with no driver, and reports each job",
                 "[threads]") {
  options.driver = scratch / "no-driver.so";
  const auto engine = start();
  PrewarmPlan plan;
  for (const Platform& platform : Platform::parse_list("sm_90 sm_100 sm_103 sm_90a")) {
    for (const Program& program : engine->registry().named("toy").manifest.programs) {
      plan.add(program, platform);
    }
  }
  CHECK(contains(join(plan.skipped), "toy/rubin has no code for sm_100"));
  std::set<std::thread::id> workers;
  std::size_t reported = 0;
  run_prewarm(engine->store(), plan.jobs, {3, false, [&](const PrewarmJob& job) {
                                             workers.insert(std::this_thread::get_id());
                                             reported += job.error ? 0U : 1U;
                                           }});
  // Four for sm_90a, one each for sm_100a and sm_103a, and `family` once for both of those.
  CHECK((plan.jobs.size() == 7 && reported == 7 && files_under(options.cache_dir).size() == 7));
  CHECK((workers.size() > 1 && workers.size() <= 3));
}

}  // namespace ingot::test
