// What a call costs the host: the first time, and once it is warm.
#pragma once

#include "tools/bench/expert_routing.h"
#include "tools/bench/timer.h"

namespace ingot::bench {

struct HostCost {
  std::string program;
  bool compiled = false;  // by the first call
  double first_call_ms = 0;
  Spread call_us;
  Spread prepared_us;     // with new activations and a new output
  Spread bare_launch_us;  // cuLaunchKernelEx of the same kernel, parameters and attributes
};

// Nothing if the call needs no program that is not loaded yet. Must run before a ColdTimer exists, since
// CUPTI slows launches.
std::optional<HostCost> measure_host_cost(Gpu& gpu, Runtime& runtime, const GemmShape& shape,
                                          std::string_view program, int batches);

}  // namespace ingot::bench
