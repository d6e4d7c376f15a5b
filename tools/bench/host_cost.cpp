#include "tools/bench/host_cost.h"

#include <algorithm>

namespace ingot::bench {

std::optional<HostCost> measure_host_cost_of_work(Gpu& gpu, Runtime& runtime, int batches,
                                                  const std::function<std::string()>& load,
                                                  const std::function<WarmCalls()>& set_up) {
  engine_of(runtime).device(gpu.launch().device);
  const Counters before = runtime.counters();
  const Stopwatch loading;
  const std::string program = load();
  const double loading_seconds = loading.seconds();
  const Counters after = runtime.counters();
  if (after.loads == before.loads) return std::nullopt;

  const WarmCalls warm = set_up();
  const Stopwatch first_call;
  warm.call();
  const double first_call_ms = (loading_seconds + first_call.seconds()) * 1e3;
  gpu.synchronize();
  // These calls do their work, so a large shape gets fewer.
  const int count = std::clamp(static_cast<int>(2e-3 / first_call.seconds()), 10, 100);
  std::vector<double> calls;
  std::vector<double> prepared_launches;
  for (int batch = 0; batch < batches; ++batch) {
    calls.push_back(microseconds_per_call(gpu, warm.call, count));
    prepared_launches.push_back(microseconds_per_call(gpu, warm.prepared_launch, count));
  }
  gpu.synchronize();
  return HostCost{program,           after.compiles > before.compiles, first_call_ms,
                  Spread::of(calls), Spread::of(prepared_launches),    std::nullopt};
}

}  // namespace ingot::bench
