// The scheduler warp's slow paths: a run that starts between its samples of the expert ids gets tiles of its
// own, and a row with no valid expert becomes NaN. A whole warp calls each function.
#pragma once

#include "kernels/common/invalid.cuh"
#include "kernels/gemm/rows/id_check.cuh"

namespace ingot::kernels::gemm {

__forceinline__ void report(const auto& p, const LaunchState& launch, u32 status, Cause cause, u32 times) {
  if (lane_index() != 0) return;
  if (p.status != nullptr) atomicOr(p.status, status);
  if (times != 0) count_invalid(launch, cause, times);
}

// Whether the counts or offsets leave a row's expert in doubt. Only for those that have a fault, since it is
// slow.
__forceinline__ bool is_in_doubt(const auto& p, u32 row) {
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

template <class C>
__forceinline__ void invalidate_doubted_rows(const auto& p, const LaunchState& launch) {
#pragma unroll 1
  for (u32 first = blockIdx.x * 32; first < p.m; first += gridDim.x * 32) {
    const u32 row = first + lane_index();
    for_each_lane(row < p.m && is_in_doubt(p, row),
                  [&](u32 lane) { C::Epilogue::invalidate_row(p, first + lane); });
  }
  if (blockIdx.x != 0) return;
  const bool masked = p.layout == Layout::kMasked;
  u32 status = 0;
#pragma unroll 1
  for (u32 i = lane_index(); i < p.label_count; i += 32) {
    if (static_cast<u32>(p.labels[i]) > p.most_rows) status |= kLabelOutOfRange;
    if (!masked && i > 0 && p.labels[i] < p.labels[i - 1]) status |= kLabelMisplaced;
  }
  report(p, launch, __reduce_or_sync(kAllLanes, status), masked ? Cause::kRowCount : Cause::kRowOffsets, 1);
}

// For an irregular row. The schedule has sampled the expert ids at every `step` rows.
template <class C, class Columns, class Writer>
__forceinline__ void settle_row(const auto& p, const LaunchState& launch, Writer& writer, u32 step, u32 row) {
  const bool names_expert = static_cast<u32>(p.labels[row]) < p.groups;
  if (blockIdx.x % cluster_blocks<Columns::kBlocks>() == 0) {
    if (!names_expert) C::Epilogue::invalidate_row(p, row);
    report(p, launch, names_expert ? kLabelMisplaced : kLabelOutOfRange, Cause::kLabel, names_expert ? 0 : 1);
  }
  if (!names_expert || row % step == 0) return;
  writer.walk_run(p, row, min((row / step + 1) * step, p.m), [&] {
#pragma unroll 1
    for (u32 item = 0; item < Columns::count(p); ++item) Columns::push(p, writer, item);
  });
}

template <class C, class Columns, class Writer>
__forceinline__ void settle_irregular_rows(const auto& p, const LaunchState& launch, Writer& writer,
                                           u32 step) {
  const Strips<C::kCluster> strips(p);
#pragma unroll 1
  for (u32 start = strips.first; start < p.m; start += strips.stride) {
    for_each_lane(strips.is_irregular(p, start),
                  [&](u32 lane) { settle_row<C, Columns>(p, launch, writer, step, start + lane); });
  }
}

}  // namespace ingot::kernels::gemm
