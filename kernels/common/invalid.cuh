// Bad data on the device: what stands in the outputs that depend on it, and how it is counted.
#pragma once

#include "kernels/common/launch_state.h"
#include "kernels/common/warp.cuh"

namespace ingot::kernels {

// NaN in each FP32, BF16, FP16, E4M3 or UE8M0 element that it covers.
constexpr u32 kInvalidWord = 0xFFFFFFFF;

// For Runtime::check(). It crosses the bus, so keep it off the path of valid data.
__forceinline__ void count_invalid(const LaunchState& launch, Cause cause, u32 times = 1) {
  atomicAdd(launch.invalid + static_cast<u32>(cause), u64{times});
}

// The sum of the lanes' counts, in one crossing. The whole warp calls this, with one cause.
__forceinline__ void count_invalid_in_warp(const LaunchState& launch, Cause cause, u32 times) {
  times = __reduce_add_sync(kAllLanes, times);
  if (times != 0 && lane_index() == 0) count_invalid(launch, cause, times);
}

}  // namespace ingot::kernels
