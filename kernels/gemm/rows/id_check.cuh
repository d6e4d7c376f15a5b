// Checks all expert ids of the contiguous layout, which the schedules only sample. Each cluster has a share,
// and the consumer warps read it while they would idle until their first tile.
#pragma once

#include "kernels/gemm/rows/expert_ids.cuh"

namespace ingot::kernels::gemm {

// A cluster's share of the rows: strips of one to a lane. Short ones spread a small batch over the SMs.
template <u32 kCluster>
struct Strips {
  u32 clusters = gridDim.x / cluster_blocks<kCluster>();
  u32 rows;
  u32 first = blockIdx.x / cluster_blocks<kCluster>() * rows;
  u32 stride = clusters * rows;

  __forceinline__ explicit Strips(const auto& p) : rows(min(ceil_div(p.m, clusters), 32U)) {}

  // Whether this lane's row of the strip from `start` names no expert, or starts a run off the alignment.
  __forceinline__ bool is_irregular(const auto& p, u32 start) const {
    const u32 row = min(start + min(lane_index(), rows - 1), p.m - 1);
    const u32 id = p.labels[row];
    const u32 before = p.labels[row - (row % p.alignment != 0 ? 1 : 0)];
    return (row == start + lane_index()) & (id != kPadding) & ((id >= p.groups) | (id != before));
  }
};

class ExpertIdCheck {
 public:
  // Called by a whole warp; synchronise afterwards.
  __forceinline__ void init(u32 warps) {
    if (!elect_one()) return;
    any_irregular_ = 0;
    done_.init(warps * 32);
    fence_barrier_init();
  }

  // Called by the block's first `warps` warps.
  template <u32 kCluster>
  __forceinline__ void read(const auto& p, u32 warp, u32 warps) {
    if (p.layout != Layout::kContiguous) return;
    const Strips<kCluster> strips(p);
    const u32 batch = kWindows * strips.stride;
    bool irregular = false;
#pragma unroll 1
    for (u32 start = strips.first + warp * batch; start < p.m; start += warps * batch) {
#pragma unroll
      for (u32 window = 0; window < kWindows; ++window)
        irregular |= strips.is_irregular(p, start + window * strips.stride);
    }
    if (irregular) atomicOr(&any_irregular_, 1U);
    done_.arrive();
  }

  __forceinline__ bool found_any() {
    done_.wait(0);
    return any_irregular_ != 0;
  }

 private:
  Mbarrier done_;
  u32 any_irregular_;
};

}  // namespace ingot::kernels::gemm
