// Sums and maxima over a row. Each warp gives one partial result, and every warp combines them all in one
// order, so the launch shape does not change a bit.
#pragma once

#include "kernels/allreduce_fusion/block.cuh"

namespace ingot::kernels::allreduce_fusion {

// Every thread of the cluster makes the same calls. A block barrier must come between the first two.
class Row {
 public:
  __forceinline__ Row() {
    if (cluster_blocks() == 1) return;
    if (threadIdx.x == 0) {
      for (Mbarrier& barrier : shared().partials_landed) barrier.init(1);
      fence_barrier_init();
    }
    __syncwarp();
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  }

  static __forceinline__ void await_cluster() {
    if (cluster_blocks() > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
  }

  __forceinline__ float sum(float value) {
    return reduce(value, [](float x, float y) { return x + y; });
  }

  __forceinline__ float largest(float value) {
    return reduce(value, [](float x, float y) { return fmaxf(x, y); });
  }

 private:
  // Unlike a cluster barrier, this does not wait for the block's stores to other GPUs.
  static __forceinline__ void send(u32 block, float* place, float value, Mbarrier& landed) {
    asm volatile(
        "{ .reg .b32 to, twin; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 twin, %2, %0;"
        "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %3, [twin]; }" ::"r"(block),
        "r"(shared_address(place)), "r"(landed.address()), "r"(__float_as_uint(value))
        : "memory");
  }

  // Two arrays are enough: a warp passes one exchange only when all have read the one before.
  template <class Combine>
  __forceinline__ float reduce(float value, Combine combine) {
    value = over_warp(value, combine);
    const u32 warps = cluster_blocks() * blockDim.x / 32;
    float* const partials = shared().partials[exchanges_ % 2];
    float* const mine = partials + row_position() / 32;
    if (cluster_blocks() == 1) {
      if (lane_index() == 0) *mine = value;
      __syncthreads();
    } else {
      Mbarrier& landed = shared().partials_landed[exchanges_ % 2];
      if (lane_index() < cluster_blocks()) send(lane_index(), mine, value, landed);
      if (threadIdx.x == 0) landed.arrive_expecting(warps * sizeof(float));
      landed.acquire_from_cluster(exchanges_ / 2 % 2);
    }
    ++exchanges_;
    value = 0;
#pragma unroll 1
    for (u32 warp = lane_index(); warp < warps; warp += 32) value = combine(value, partials[warp]);
    return over_warp(value, combine);
  }

  u32 exchanges_ = 0;
};

}  // namespace ingot::kernels::allreduce_fusion
