// Reading what gives each row its expert.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/grouped_fp8_gemm/params.h"

namespace ingot::kernels::grouped_fp8_gemm {

// Labels are compared as unsigned numbers, so one test rejects padding and rubbish alike.
constexpr u32 kPadding = 0xFFFFFFFF;

// Of 32 labels or ranges each, all read in one trip to memory.
constexpr u32 kWindows = 8;

__forceinline__ u32 label_at(const Params& p, u32 row, u32 end) {
  return row < end ? p.labels[row] : kPadding;
}

struct RowRange {
  u32 first = 0;
  u32 count = 0;
};

// An expert's rows in the masked and indptr layouts; none if they do not all exist, or past the last expert.
__forceinline__ RowRange rows_of(const Params& p, u32 expert) {
  const bool masked = p.layout == Layout::kMasked;
  const auto entry = [&](u32 index) -> u32 { return expert < p.groups ? p.labels[index] : 0; };
  const u32 own = entry(expert);
  const u32 next = entry(masked ? expert : expert + 1);
  return masked ? RowRange{expert * p.alignment, own <= p.alignment ? own : 0}
                : RowRange{own, own <= next && next <= p.m ? next - own : 0};
}

// All threads of the grid pull the labels into L2 while they set up, so that no scheduler waits for
// memory. L2 is coherent, so this may come before the preceding kernel has written them.
__forceinline__ void prefetch_labels(const Params& p) {
  constexpr u32 kLabelsPerSector = 8;
  const u32 row = (threadIdx.x * gridDim.x + blockIdx.x) * kLabelsPerSector;
  if (row < p.label_count) prefetch_to_l2(p.labels + row);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
