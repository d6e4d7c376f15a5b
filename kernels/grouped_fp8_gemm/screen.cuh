// Checks all labels of the contiguous layout, which the schedules only sample. Each cluster has a share, and
// the warps that would idle until its first tile has arrived read it.
#pragma once

#include "kernels/common/mbarrier.cuh"
#include "kernels/grouped_fp8_gemm/labels.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

// A cluster's share of the rows: strips of one to a lane. Short ones spread a small batch over the SMs.
struct Strips {
  u32 clusters = gridDim.x / INGOT_CLUSTER;
  u32 rows;
  u32 first = blockIdx.x / INGOT_CLUSTER * rows;
  u32 stride = clusters * rows;

  __forceinline__ explicit Strips(const Params& p) : rows(min(ceil_div(p.m, clusters), 32U)) {}

  // Whether this lane's row of the strip from `start` names no expert, or starts a run off the alignment.
  __forceinline__ bool is_irregular(const Params& p, u32 start) const {
    const u32 row = min(start + min(lane_index(), rows - 1), p.m - 1);
    const u32 label = p.labels[row];
    const u32 before = p.labels[row - (row % p.alignment != 0 ? 1 : 0)];
    return (row == start + lane_index()) & (label != kPadding) & ((label >= p.groups) | (label != before));
  }
};

class LabelScreen {
 public:
  // Called by a whole warp; synchronise afterwards.
  __forceinline__ void init(u32 warps) {
    if (!elect_one()) return;
    any_irregular_ = 0;
    done_.init(warps * 32);
    fence_barrier_init();
  }

  // Called by the block's first `warps` warps.
  __forceinline__ void read(const Params& p, u32 warp, u32 warps) {
    if (p.layout != Layout::kContiguous) return;
    const Strips strips(p);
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

}  // namespace ingot::kernels::grouped_fp8_gemm
