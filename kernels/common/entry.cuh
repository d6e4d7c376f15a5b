// A program's entry point. The runtime defines the INGOT_* macros from the manifest.
#pragma once

#include "kernels/common/types.h"

#define INGOT_KERNEL \
  extern "C" __global__ void __launch_bounds__(INGOT_THREADS, INGOT_BLOCKS_PER_SM) INGOT_ENTRY

namespace ingot::kernels {

template <class Layout>
__forceinline__ Layout& shared_memory() {
  constexpr u64 kNeeded = sizeof(Layout);
  static_assert(kNeeded <= INGOT_SHARED_BYTES, "raise shared_bytes in the manifest");
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return *reinterpret_cast<Layout*>(dynamic_shared);
}

// Under programmatic dependent launch, global memory is off limits until this returns. Dependents may
// start at once: their own wait covers this whole grid.
__forceinline__ void join_stream_order() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
}

}  // namespace ingot::kernels
