// The rows of a grouped GEMM, as a source of rows for the pipelines that have a tile queue.
//
// Params: labels, label_count, layout, m, n, groups, alignment, most_rows, status.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/rows/columns.cuh"
#include "kernels/gemm/rows/irregular.cuh"
#include "kernels/gemm/rows/schedules.cuh"

namespace ingot::kernels::gemm {

// The schedules of the contiguous layout.
struct BySegments {
  template <class Columns>
  static __forceinline__ u32 schedule(const auto& p, auto& writer) {
    return schedule_segments<Columns>(p, writer);
  }
};

struct ByRuns {
  template <class Columns>
  static __forceinline__ u32 schedule(const auto& p, auto& writer) {
    return schedule_runs<Columns>(p, writer);
  }
};

struct GlobalIds {
  static __forceinline__ u32 at(const auto& p, u32 row) { return p.labels[row]; }
};

// The expert may change at every kRunRows rows; with 0, that follows from the call's alignment.
template <u32 kRunRows, class Ids = GlobalIds>
struct BySpans {
  template <class Columns, class Writer>
  static __forceinline__ u32 schedule(const auto& p, Writer& writer) {
    const u32 step = kRunRows != 0 ? kRunRows : p.alignment % Writer::kRows == 0 ? Writer::kRows : 32;
    return schedule_spans<Columns>(p, writer, step, [&](u32 row) { return Ids::at(p, row); });
  }
};

// Lives in shared memory. Without kOtherLayouts it takes only the contiguous layout.
template <class Contiguous, bool kOtherLayouts = true>
class GroupedRows {
 public:
  // All threads of the grid pull the ids into L2 while they set up, so that no scheduler waits for memory.
  // L2 is coherent, so this may come before the PDL wait.
  static __forceinline__ void prefetch(const auto& p) {
    constexpr u32 kIdsPerSector = 8;
    const u32 row = (threadIdx.x * gridDim.x + blockIdx.x) * kIdsPerSector;
    if (row < p.label_count) prefetch_to_l2(p.labels + row);
  }

  // Called by a whole warp; synchronise afterwards.
  __forceinline__ void init(u32 consumer_warps) { ids_.init(consumer_warps); }

  // Called by each consumer warp before its first tile.
  template <class C>
  __forceinline__ void check(const auto& p, u32 warp, u32 consumer_warps) {
    ids_.read<C::kCluster>(p, warp, consumer_warps);
  }

  // The scheduler warp's whole job.
  template <class C, class Columns, class Queue>
  __forceinline__ void schedule(const auto& p, const LaunchState& launch, Queue& queue) {
    ExpertTileWriter<Queue> writer(queue);
    if (!kOtherLayouts || p.layout == Layout::kContiguous) {
      const u32 step = Contiguous::template schedule<Columns>(p, writer);
      if (ids_.found_any()) [[unlikely]] {
        settle_irregular_rows<C, Columns>(p, launch, writer, step);
      }
    } else if (schedule_ranges<Columns>(p, writer)) [[unlikely]] {
      invalidate_doubted_rows<C>(p, launch);
    }
    writer.close();
  }

 private:
  ExpertIdCheck ids_;
};

}  // namespace ingot::kernels::gemm
