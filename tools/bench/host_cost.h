// What a call costs the host: the first time, and once it is warm.
#pragma once

#include "runtime/base/stopwatch.h"
#include "runtime/engine/call_plan.h"
#include "tools/bench/timer.h"

namespace ingot::bench {

struct HostCost {
  std::string program;
  bool compiled = false;  // by the first call
  double first_call_ms = 0;
  Spread call_us;
  Spread prepared_us;                    // with a new input and a new output
  std::optional<Spread> bare_launch_us;  // cuLaunchKernelEx of the same kernel, parameters and attributes
};

// The default count is well within the driver's queue, so that the host never waits for the GPU.
template <class Enqueue>
double microseconds_per_call(const Gpu& gpu, const Enqueue& enqueue, int count = 100) {
  gpu.synchronize();
  const Stopwatch stopwatch;
  for (int i = 0; i < count; ++i) enqueue();
  return stopwatch.seconds() * 1e6 / count;
}

struct WarmCalls {
  std::function<void()> call;
  std::function<void()> prepared_launch;
};

// For a call that may be several kernels, and so has no bare launch. `load` loads them, and names the
// program; if that loads nothing new, there is no result.
std::optional<HostCost> measure_host_cost_of_work(Gpu& gpu, Runtime& runtime, int batches,
                                                  const std::function<std::string()>& load,
                                                  const std::function<WarmCalls()>& set_up);

// `function` and `prepare` are the operator's public functions, and `pointers` go
// with each prepared launch. Gives nothing if the call needs no program that is not loaded yet. Must run
// before a ColdTimer exists, since CUPTI slows launches.
template <class Args, class Function, class Prepare, class Pointers>
std::optional<HostCost> measure_host_cost(Gpu& gpu, Runtime& runtime, const Launch& launch, int batches,
                                          const Args& args, Function function, Prepare prepare,
                                          const Pointers& pointers) {
  engine_of(runtime).device(launch.device);
  const std::uint64_t loads_before = runtime.counters().loads;
  const Stopwatch first_call;
  function(runtime, args, launch);
  const double first_call_ms = first_call.seconds() * 1e3;
  gpu.synchronize();
  if (runtime.counters().loads == loads_before) return std::nullopt;

  const auto prepared = prepare(runtime, args, launch);
  const RoutedCall& plan = plan_of(prepared).call();
  const LaunchConfig config(plan.build, plan.grid, launch);
  kernels::LaunchState state{
      plan.device->invalid_data().of(engine_of(runtime).registry().named(plan.kernel->program().op)),
      launch.pdl};
  std::array<void*, 2> arguments = {const_cast<void*>(plan_of(prepared).binding()), &state};
  const Driver& driver = gpu.driver();
  std::vector<double> calls;
  std::vector<double> prepared_launches;
  std::vector<double> bare_launches;
  for (int batch = 0; batch < batches; ++batch) {
    calls.push_back(microseconds_per_call(gpu, [&] { function(runtime, args, launch); }));
    prepared_launches.push_back(
        microseconds_per_call(gpu, [&] { prepared.launch(launch.stream, pointers); }));
    bare_launches.push_back(microseconds_per_call(gpu, [&] {
      driver.check(driver.cuLaunchKernelEx(config.get(), plan.kernel->function(), arguments.data(), nullptr),
                   "a bare launch");
    }));
  }
  gpu.synchronize();
  return HostCost{plan.kernel->program().id, plan.kernel->record.compiled,  first_call_ms,
                  Spread::of(calls),         Spread::of(prepared_launches), Spread::of(bare_launches)};
}

}  // namespace ingot::bench
