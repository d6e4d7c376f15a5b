// A program's entry point. The runtime defines the INGOT_* macros from the manifest.
#pragma once

#include "kernels/common/launch_state.h"

#define INGOT_KERNEL \
  extern "C" __global__ void __launch_bounds__(INGOT_THREADS, INGOT_BLOCKS_PER_SM) INGOT_ENTRY

// For a kernel with one block to an SM, which leaves half of the registers to the kernel before or after it.
#define INGOT_KERNEL_TWO_TO_AN_SM extern "C" __global__ void __launch_bounds__(INGOT_THREADS, 2) INGOT_ENTRY

namespace ingot::kernels {

template <class Layout>
__forceinline__ Layout& shared_memory() {
  constexpr u64 kNeeded = sizeof(Layout);
  static_assert(kNeeded <= INGOT_SHARED_BYTES, "raise shared_bytes in the manifest");
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return *reinterpret_cast<Layout*>(dynamic_shared);
}

// The PDL wait: under programmatic dependent launch, global memory is off limits until this returns.
__forceinline__ void join_stream_order() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// The next kernel may start once each block has called this or ended. Call it only after the wait.
__forceinline__ void release_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }

// The wait, and then lets the next kernel start if the launch asks for that. Otherwise it starts when this
// grid ends, which is safe even if it reads before its own wait.
__forceinline__ void join_stream_order(const LaunchState& launch) {
  join_stream_order();
  if (launch.release_early) release_next_kernel();
}

}  // namespace ingot::kernels
