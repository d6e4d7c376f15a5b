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

struct ExpertRows {
  RowRange rows;  // none unless it is sound
  bool sound;     // its count or its offsets
};

// In the masked and indptr layouts. One past the last expert has no rows.
__forceinline__ ExpertRows rows_of(const Params& p, u32 expert) {
  const bool masked = p.layout == Layout::kMasked;
  const i32* const entry = p.labels + min(expert, p.groups - 1);
  const u32 begin = masked ? 0 : entry[0];
  const u32 end = entry[masked ? 0 : 1];
  const bool sound = (begin <= end) & (end <= p.most_rows);
  return {{masked ? expert * p.alignment : begin, sound & (expert < p.groups) ? end - begin : 0}, sound};
}

// All threads of the grid pull the labels into L2 while they set up, so that no scheduler waits for
// memory. L2 is coherent, so this may come before the preceding kernel has written them.
__forceinline__ void prefetch_labels(const Params& p) {
  constexpr u32 kLabelsPerSector = 8;
  const u32 row = (threadIdx.x * gridDim.x + blockIdx.x) * kLabelsPerSector;
  if (row < p.label_count) prefetch_to_l2(p.labels + row);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
