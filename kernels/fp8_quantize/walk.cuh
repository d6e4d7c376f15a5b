// Deals the cells of an array to the grid's threads or blocks in turn, with no division after the first.
#pragma once

#include "kernels/common/entry.cuh"

namespace ingot::kernels::fp8_quantize {

__forceinline__ u32 grid_thread() { return blockIdx.x * INGOT_THREADS + threadIdx.x; }
__forceinline__ u32 grid_threads() { return gridDim.x * INGOT_THREADS; }

template <u32 kInner>
class Walk {
 public:
  // The fastest index is the first. The last has no size, so the caller tests it.
  u32 at[kInner + 1];

  __forceinline__ explicit Walk(const u32 (&sizes)[kInner], u32 first = grid_thread(),
                                u32 step = grid_threads()) {
#pragma unroll
    for (u32 i = 0; i < kInner; ++i) {
      sizes_[i] = sizes[i];
      at[i] = first % sizes[i];
      steps_[i] = step % sizes[i];
      first /= sizes[i];
      step /= sizes[i];
    }
    at[kInner] = first;
    steps_[kInner] = step;
  }

  __forceinline__ void advance() {
    at[0] += steps_[0];
#pragma unroll
    for (u32 i = 0; i < kInner; ++i) {
      at[i + 1] += steps_[i + 1];
      if (at[i] >= sizes_[i]) {
        at[i] -= sizes_[i];
        ++at[i + 1];
      }
    }
  }

 private:
  u32 sizes_[kInner];
  u32 steps_[kInner + 1];
};

}  // namespace ingot::kernels::fp8_quantize
