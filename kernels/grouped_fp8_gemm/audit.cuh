// What the schedules do not see. They sample the labels, so the scheduler warps then share out the reading of
// all: a run that starts between samples gets tiles of its own, and a row with no sound expert becomes NaN.
// A whole warp calls each function.
#pragma once

#include "kernels/common/invalid.cuh"
#include "kernels/grouped_fp8_gemm/output.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

__forceinline__ void invalidate_row(const Params& p, u32 row) {
#pragma unroll 1
  for (u32 byte = lane_index() * 16; byte < (SWIGLU ? p.n / 2 : p.n * 2); byte += 32 * 16)
    output_at<uint4>(p, row, byte) = {kInvalidWord, kInvalidWord, kInvalidWord, kInvalidWord};
  if constexpr (SWIGLU) {
    u32* const words = p.out_scales.row(row / p.alignment, row);
#pragma unroll 1
    for (u32 word = lane_index(); word * (p.packed ? 8 : 2) * kScaleBlock < p.n; word += 32)
      words[u64{word} * p.out_scales.word_stride] = kInvalidWord;
  }
}

__forceinline__ void report(const Params& p, const LaunchState& launch, u32 status, Cause cause, u32 times) {
  if (lane_index() != 0) return;
  if (p.status != nullptr && status != 0) atomicOr(p.status, status);
  if (times != 0) count_invalid(launch, cause, times);
}

// The status bits that the counts or offsets earn.
__forceinline__ u32 faults_of_ranges(const Params& p) {
  const bool masked = p.layout == Layout::kMasked;
  u32 largest = 0;
  bool falls = false;
#pragma unroll 1
  for (u32 batch = 0; batch < p.groups; batch += kWindows * 32) {
#pragma unroll
    for (u32 window = 0; window < kWindows; ++window) {
      const i32* const entry = p.labels + min(batch + window * 32 + lane_index(), p.groups - 1);
      const i32 next = entry[masked ? 0 : 1];
      largest = max(largest, max(static_cast<u32>(*entry), static_cast<u32>(next)));
      falls |= next < *entry;
    }
  }
  return __reduce_or_sync(kAllLanes, (largest > (masked ? p.alignment : p.m) ? kLabelOutOfRange : 0) |
                                         (falls ? kLabelMisplaced : 0));
}

// Whether the counts or offsets leave a row's expert in doubt. Only for those that have a fault, since it is
// slow.
__forceinline__ bool is_in_doubt(const Params& p, u32 row) {
  const auto entry = [&](u32 index) -> u32 { return p.labels[index]; };
  if (p.layout == Layout::kMasked) return entry(row / p.alignment) > p.alignment;
  u32 claims = 0;
#pragma unroll 1
  for (u32 expert = 0; expert < p.groups; ++expert) {
    const u32 own = entry(expert);
    const u32 next = entry(expert + 1);
    if (max(own, next) <= p.m && row >= min(own, next) && row < max(own, next)) claims += own < next ? 1 : 2;
  }
  const bool padding =
      (entry(0) <= p.m && row < entry(0)) || (entry(p.groups) <= p.m && row >= entry(p.groups));
  return claims > 1 || (claims == 0 && !padding);
}

__forceinline__ void invalidate_doubted_rows(const Params& p, const LaunchState& launch, u32 faults) {
#pragma unroll 1
  for (u32 first = blockIdx.x * 32; first < p.m; first += gridDim.x * 32) {
    const u32 row = first + lane_index();
    for_each_lane(row < p.m && is_in_doubt(p, row), [&](u32 lane) { invalidate_row(p, first + lane); });
  }
  if (blockIdx.x == 0)
    report(p, launch, faults, p.layout == Layout::kMasked ? Cause::kRowCount : Cause::kRowOffsets, 1);
}

// Each cluster reads strips of the labels. The schedule has sampled them at every `step` rows.
template <class Columns, class Writer>
__forceinline__ void audit_labels(const Params& p, const LaunchState& launch, Writer& writer, u32 step) {
  const u32 clusters = gridDim.x / Columns::kBlocks;
  // Short strips spread a small batch's stray runs over the SMs.
  const u32 strip = min(ceil_div(p.m, clusters), 32U);
  const u32 stride = clusters * strip;
  u32 status = 0;
  u32 invalid_rows = 0;
#pragma unroll 1
  for (u32 first = blockIdx.x / Columns::kBlocks * strip; first < p.m; first += kWindows * stride) {
    const u32 end = lane_index() < strip ? p.m : 0;
    u32 suspects = 0;
#pragma unroll
    for (u32 window = 0; window < kWindows; ++window) {
      const u32 row = first + window * stride + lane_index();
      const u32 label = label_at(p, row, end);
      const bool stray = (label != label_at(p, row - 1, end)) & (row % p.alignment != 0);
      suspects |= u32{(label != kPadding) & ((label >= p.groups) | stray)} << window;
    }
#pragma unroll 1
    for (u32 window = 0; ballot(suspects >> window != 0) != 0; ++window) {
      for_each_lane(suspects >> window & 1, [&](u32 lane) {
        const u32 row = first + window * stride + lane;
        const bool names_expert = static_cast<u32>(p.labels[row]) < p.groups;
        status |= names_expert ? kLabelMisplaced : kLabelOutOfRange;
        if (names_expert && row % step != 0) {
          writer.walk_run(p, row, min((row / step + 1) * step, p.m), [&] {
#pragma unroll 1
            for (u32 item = 0; item < Columns::count(p); ++item) Columns::push(p, writer, item);
          });
        } else if (!names_expert && blockIdx.x % Columns::kBlocks == 0) {
          invalidate_row(p, row);
          ++invalid_rows;
        }
      });
    }
  }
  report(p, launch, status, Cause::kLabel, invalid_rows);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
