// Reading and auditing the rows' expert labels.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/grouped_fp8_gemm/params.h"

namespace ingot::kernels::grouped_fp8_gemm {

// Labels are compared as unsigned numbers, so one test rejects padding and rubbish alike.
constexpr u32 kPadding = 0xFFFFFFFF;

__forceinline__ u32 label_at(const Params& p, u32 row, u32 end) {
  return row < end ? p.labels[row] : kPadding;
}

// All threads of the grid pull the labels into L2 while they set up, so that no scheduler waits for
// memory. L2 is coherent, so this may come before the preceding kernel has written them.
__forceinline__ void prefetch_labels(const Params& p) {
  constexpr u32 kLabelsPerSector = 8;
  const u32 row = (threadIdx.x * gridDim.x + blockIdx.x) * kLabelsPerSector;
  if (row < p.m) prefetch_to_l2(p.labels + row);
}

// One warp of each block reports labels that break the layout, if the caller gave a status word.
__forceinline__ void audit_labels(const Params& p) {
  if (p.status == nullptr) return;
  u32 faults = 0;
#pragma unroll 1
  for (u32 row = blockIdx.x * 32 + lane_index(); row < p.m; row += gridDim.x * 32) {
    const u32 label = p.labels[row];
    if (label == kPadding) continue;
    if (label >= p.groups) {
      faults |= kLabelOutOfRange;
    } else if (row % p.alignment != 0 && label != p.labels[row - 1]) {
      faults |= kLabelMisplaced;
    }
  }
  if (faults != 0) atomicOr(p.status, faults);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
