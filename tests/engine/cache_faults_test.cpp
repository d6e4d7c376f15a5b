// Whatever happens to the cache's files, the driver is given each program's own bytes or none.
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <random>

#include "jit_cache/maintenance.h"
#include "runtime/base/stopwatch.h"
#include "tests/support/catch.h"
#include "tests/support/file_faults.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

// A cache that holds the toy's programs for sm_90, and a record of what is right.
struct FilledCache : ToyFixture {
  struct Original {
    std::string program;
    fs::path path;
    jit_cache::Entry entry;
  };

  FilledCache() {
    const auto builder = start();
    for (const char* program : {"anywhere", "family", "narrow", "greedy"}) prepare_toy(*builder, program);
    for (const jit_cache::Listing& listing : survey(root)) {
      originals.push_back(
          {listing.notes.at("program"), listing.location.path, inspect(listing.location).entry.value()});
    }
    REQUIRE(originals.size() == 4);
  }

  enum class Served { right, wrong, nothing };

  static Served serve(Engine& engine, const Original& original) {
    const Program& program = engine.registry().named("toy").program(original.program);
    Served served = Served::nothing;
    try {
      engine.store().serve(program, {program.build_for(Target::sm_90a)}, {99, 0}, [&](const Binary& binary) {
        served = binary.cubin.bytes == original.entry.payload ? Served::right : Served::wrong;
        return std::optional<std::string>();
      });
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_cached) throw;
    }
    return served;
  }

  jit_cache::Root root{options.cache_dir, true};
  std::vector<Original> originals;
};

// By the kernel's timer, which strikes wherever the process is, however busy the machine.
void die_after(std::chrono::nanoseconds delay) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec when{{}, {0, delay.count()}};
  if (::timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      ::timer_settime(timer, 0, &when, nullptr) != 0) {
    fail_io("set", "a timer");
  }
}

}  // namespace

TEST_CASE_METHOD(FilledCache, "C2: writers killed at random points, 200 times, leave only whole entries") {
  options.no_compile = true;
  const auto server = start();
  const jit_cache::Cache& cache = server->store().cache();
  // Long enough for several writes, which take far longer under a sanitizer.
  const Stopwatch writing;
  for (const Original& original : originals) cache.publish(original.entry);
  const auto longest = static_cast<std::uint64_t>(std::clamp(writing.seconds() * 2, 0.004, 0.1) * 1e9);
  std::mt19937 random(1);
  std::map<Served, int> outcomes;
  for (unsigned round = 0; round <= 200; ++round) {
    const std::chrono::nanoseconds delay(1 + random() % longest);
    REQUIRE(wait_for(spawn([&]() -> int {
              // Where a timer strikes is luck, so the last writer dies halfway through its second entry.
              if (round < 200) die_after(delay);
              for (std::size_t turn = 0;; ++turn) {
                const FaultScope scope(round == 200 && turn == 1 ? FileFault::die_while_writing
                                                                 : FileFault::none);
                const Original& original = originals[turn % originals.size()];
                const jit_cache::BuildLock lock = cache.lock(original.entry.id);
                // Both a first write and one over a peer's.
                if (turn % 3 != 0) fs::remove(original.path);
                cache.publish(original.entry);
              }
            })) == -SIGKILL);
    for (const Original& original : originals) {
      ++outcomes[serve(*server, original)];
      REQUIRE(cache.lock(original.entry.id).held());
    }
  }
  CHECK(outcomes[Served::wrong] == 0);
  CHECK(server->counters().damaged_entries == 0);
  // Some were killed in the middle of a write, and some after one.
  CHECK((outcomes[Served::nothing] > 0 && outcomes[Served::right] > 0));

  options.no_compile = false;
  const auto next = start();
  for (const Original& original : originals) CHECK(serve(*next, original) == Served::right);
  const std::vector<fs::path> files = files_under(root.path);
  CHECK(files.size() > originals.size());
  for (const fs::path& file : files) set_age(file, std::chrono::hours(2));
  prune(root, {});
  CHECK(files_under(root.path).size() == originals.size());
}

TEST_CASE_METHOD(FilledCache, "C4: with every entry damaged nothing is loaded, until all are rebuilt") {
  std::mt19937 random(1);
  using Damage = std::function<std::string(std::string)>;
  const Damage truncate = [&](const std::string& bytes) { return bytes.substr(0, random() % bytes.size()); };
  const Damage flip = [&](std::string bytes) {
    char& byte = bytes[random() % bytes.size()];
    byte = static_cast<char>(byte ^ (1 << random() % 8));
    return bytes;
  };
  // What a crash leaves of a write that was never synced.
  const Damage zero = [](const std::string& bytes) { return std::string(bytes.size(), '\0'); };
  const auto damage_all = [&](const Damage& damage) {
    for (const Original& original : originals) {
      write_file_atomically(original.path, damage(encode(original.entry)));
    }
  };

  const RuntimeOptions builder = options;
  options.no_compile = true;
  options.readonly_cache_dirs = {std::exchange(options.cache_dir, scratch / "empty")};
  const auto server = start();
  options = builder;
  for (const Damage& damage : {truncate, flip, zero}) {
    for (int round = 0; round < 25; ++round) {
      damage_all(damage);
      for (const Original& original : originals) REQUIRE(serve(*server, original) == Served::nothing);
    }
    const auto engine = start();
    for (const Original& original : originals) {
      CHECK(serve(*engine, original) == Served::right);
      CHECK(read_file(original.path) == encode(original.entry));
    }
    CHECK((engine->counters().damaged_entries == 4 && engine->counters().compiles == 4));
  }
  CHECK(server->counters().damaged_entries == 4);
}

TEST_CASE_METHOD(FilledCache,
                 "C9: processes serve the right code while another prunes or deletes the cache") {
  const bool deleting = GENERATE(false, true);
  const pid_t pruner = spawn([&]() -> int {
    for (std::error_code ignored;; ::usleep(200)) {
      if (deleting) {
        fs::remove_all(root.path, ignored);
      } else {
        prune(root, {.max_bytes = 0, .max_idle = std::nullopt});
      }
    }
  });
  std::array<pid_t, 2> servers{};
  for (pid_t& server : servers) {
    server = spawn([&] {
      const auto engine = start();
      // Until it has both found entries and lost them, many times.
      while (engine->counters().hits < 100 || engine->counters().misses < 100) {
        for (const Original& original : originals) {
          try {
            engine->store().cache().publish(original.entry);
          } catch (const Error&) {
            if (!deleting) throw;
          }
          if (serve(*engine, original) != Served::right) return 1;
          if (serve(*engine, originals.front()) != Served::right) return 1;
        }
      }
      return engine->counters().damaged_entries == 0 ? 0 : 2;
    });
  }
  for (const pid_t server : servers) CHECK(wait_for(server) == 0);
  ::kill(pruner, SIGKILL);
  CHECK(wait_for(pruner) == -SIGKILL);
}

}  // namespace ingot::test
