// A server that never compiles, run as a soak: it fails on a wrong answer, a late load, or growth in memory.
#include <malloc.h>
#include <unistd.h>

#include <charconv>
#include <chrono>
#include <fstream>
#include <future>
#include <iostream>
#include <list>

#include "worker.h"

namespace {

constexpr std::int64_t kWorkers = 4;
// Enough to meet every batch size, after which the allocators have what they need.
constexpr std::int64_t kWarmUpCalls = 40'000;
// What the allocator's and the driver's free lists may wander by. A leak of a byte a call passes it in a
// soak.
constexpr std::int64_t kHostSlack = 256 << 10;

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Footprint {
  std::int64_t resident = 0;
  std::int64_t heap = 0;
  std::int64_t device = 0;  // of all processes

  static Footprint now() {
    std::int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    const auto heap = mallinfo2();
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    return {pages * sysconf(_SC_PAGESIZE), static_cast<std::int64_t>(heap.uordblks + heap.hblkhd),
            static_cast<std::int64_t>(total - free)};
  }
};

// Returns how many more calls were replayed in graphs.
std::int64_t serve(std::list<Worker>& workers, std::int64_t calls) {
  std::vector<std::future<std::int64_t>> threads;
  for (Worker& worker : workers)
    threads.push_back(std::async(std::launch::async, &Worker::serve, &worker, (calls - 1) / kWorkers + 1));
  std::int64_t replayed = 0;
  for (auto& thread : threads) replayed += thread.get();
  return replayed;
}

bool soak(const std::string& cache, std::int64_t calls) {
  const Model model;

  auto start = Clock::now();
  ingot::Runtime runtime({.readonly_cache_dirs = {cache}, .no_compile = true});
  runtime.preload();
  const ingot::Counters ready = runtime.counters();
  std::cout << "ready: " << ready.loads << " programs loaded in " << seconds_since(start) << " s\n";

  std::list<Worker> workers;
  for (std::int64_t seed = 1; seed <= kWorkers; ++seed) workers.emplace_back(runtime, model, seed);
  serve(workers, kWarmUpCalls);
  const Footprint before = Footprint::now();
  start = Clock::now();
  const std::int64_t replayed = serve(workers, calls);
  const Footprint after = Footprint::now();
  const ingot::Counters done = runtime.counters();

  std::cout << "served: " << calls << " calls, and " << replayed << " more in graphs, in "
            << seconds_since(start) << " s\n"
            << "compiles: " << done.compiles << ", loads while serving: " << done.loads - ready.loads << '\n'
            << "growth in bytes: resident " << after.resident - before.resident << ", heap "
            << after.heap - before.heap << ", device " << after.device - before.device << '\n';
  return done.compiles == 0 && done.loads == ready.loads && after.device <= before.device &&
         after.heap <= before.heap + kHostSlack && after.resident <= before.resident + kHostSlack;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view count = argc == 3 ? argv[2] : "1000000";
  std::int64_t calls = 0;
  const bool is_number = std::from_chars(count.begin(), count.end(), calls).ptr == count.end();
  if (argc < 2 || argc > 3 || !is_number || calls < 1) {
    std::cerr << "usage: server PREWARMED_CACHE [CALLS]\n";
    return 2;
  }
  try {
    return soak(argv[1], calls) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "server: " << error.what() << '\n';
    return 1;
  }
}
