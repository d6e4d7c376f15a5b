// Reading and auditing what gives each row its expert.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/grouped_fp8_gemm/params.h"

namespace ingot::kernels::grouped_fp8_gemm {

// Labels are compared as unsigned numbers, so one test rejects padding and rubbish alike.
constexpr u32 kPadding = 0xFFFFFFFF;

__forceinline__ u32 label_at(const Params& p, u32 row, u32 end) {
  return row < end ? p.labels[row] : kPadding;
}

struct RowRange {
  u32 first = 0;
  u32 count = 0;
};

// An expert's rows in the masked and indptr layouts, cut to those that exist; none past the last expert.
__forceinline__ RowRange rows_of(const Params& p, u32 expert) {
  const bool masked = p.layout == Layout::kMasked;
  const auto entry = [&](u32 index, u32 most) {
    return min(max(expert < p.groups ? p.labels[index] : 0, 0), static_cast<i32>(most));
  };
  const u32 own = entry(expert, masked ? p.alignment : p.m);
  const u32 next = entry(masked ? expert : expert + 1, p.m);
  return masked ? RowRange{expert * p.alignment, own} : RowRange{own, max(next, own) - own};
}

// All threads of the grid pull the labels into L2 while they set up, so that no scheduler waits for
// memory. L2 is coherent, so this may come before the preceding kernel has written them.
__forceinline__ void prefetch_labels(const Params& p) {
  constexpr u32 kLabelsPerSector = 8;
  const u32 row = (threadIdx.x * gridDim.x + blockIdx.x) * kLabelsPerSector;
  if (row < p.label_count) prefetch_to_l2(p.labels + row);
}

// One warp of each block reports labels that break the layout, if the caller gave a status word.
__forceinline__ void audit_labels(const Params& p) {
  if (p.status == nullptr) return;
  u32 faults = 0;
#pragma unroll 1
  for (u32 row = blockIdx.x * 32 + lane_index(); row < p.label_count; row += gridDim.x * 32) {
    const u32 label = p.labels[row];
    if (p.layout != Layout::kContiguous) {
      if (label > (p.layout == Layout::kMasked ? p.alignment : p.m)) faults |= kLabelOutOfRange;
      if (p.layout == Layout::kIndptr && row > 0 && p.labels[row] < p.labels[row - 1])
        faults |= kLabelMisplaced;
    } else if (label == kPadding) {
      continue;
    } else if (label >= p.groups) {
      faults |= kLabelOutOfRange;
    } else if (row % p.alignment != 0 && label != p.labels[row - 1]) {
      faults |= kLabelMisplaced;
    }
  }
  if (faults != 0) atomicOr(p.status, faults);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
