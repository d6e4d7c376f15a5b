// Zeroes the arrival counts of stream-K, in one block.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/mm_fp4/weight_only_params.h"

namespace ingot::kernels::mm_fp4 {

INGOT_KERNEL(const __grid_constant__ ClearParams p) {
  // The product always follows, and waits. Until then it can set up and prefetch beside the kernel before.
  asm volatile("griddepcontrol.launch_dependents;");
  join_stream_order();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < p.count; i += INGOT_THREADS) p.words[i] = 0;
}

}  // namespace ingot::kernels::mm_fp4
