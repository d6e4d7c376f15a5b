// Gives each slot its row: experts in order, and an expert's slots in order.
//
// Every block counts all of the slots for itself. That is a few percent of what it then copies, and it saves
// a launch, a workspace, and atomics in global memory that would order the rows anew on each run.
#pragma once

#include "kernels/common/invalid.cuh"
#include "kernels/moe_routing/params.h"

namespace ingot::kernels::moe_routing {

constexpr u32 kWarps = INGOT_THREADS / 32;

// Sign-extended, so that one unsigned test rejects -1 and rubbish alike.
template <class Id>
__forceinline__ u64 id_at(const DispatchParams& p, u32 slot) {
  return static_cast<i64>(static_cast<const Id*>(p.ids)[slot]);
}

__forceinline__ u64 id_of(const DispatchParams& p, u32 slot) {
  return p.wide_ids ? id_at<i64>(p, slot) : id_at<i32>(p, slot);
}

// The expert here that an id stands for. -1 stays, and what the map lacks stays out of range.
__forceinline__ u64 local_expert(const DispatchParams& p, u64 id) {
  if (p.expert_map == nullptr || id == ~u64{0}) return id;
  return id < p.global_experts ? static_cast<i64>(p.expert_map[id]) : kMostExperts;
}

// The same, or kNoRow or kInvalidRow.
__forceinline__ u32 served_expert(const DispatchParams& p, u64 id) {
  const u64 expert = local_expert(p, id);
  return expert < p.experts ? static_cast<u32>(expert) : expert == ~u64{0} ? kNoRow : kInvalidRow;
}

// The whole warp calls this.
__forceinline__ void report_bad_ids(const DispatchParams& p, const LaunchState& launch, bool bad) {
  if (const u32 invalid = ballot(bad); invalid != 0 && lane_index() == 0) {
    if (p.status != nullptr) atomicOr(p.status, kExpertOutOfRange);
    count_invalid(launch, Cause::kExpertId, __popc(invalid));
  }
}

// The whole block calls each function, unless it says otherwise.
class Placement {
 public:
  __forceinline__ void clear(const DispatchParams& p) {
    for (u32 expert = threadIdx.x; expert < p.experts; expert += INGOT_THREADS)
      next_[expert] = end_[expert] = 0;
    __syncthreads();
  }

  // The block will place slots from `first_slot` on.
  __forceinline__ void survey(const DispatchParams& p, u32 first_slot) {
    if (p.wide_ids) {
      count<i64>(p, first_slot);
    } else {
      count<i32>(p, first_slot);
    }
    __syncthreads();
    lay_out_runs(p);
    __syncthreads();
  }

  // One warp calls this, with the block's slots in turn. `placed(slot, row)` may get kNoRow or kInvalidRow.
  template <class Placed>
  __forceinline__ void place_all(const DispatchParams& p, const LaunchState& launch, u32 first_slot,
                                 u32 end_slot, Placed placed) {
#pragma unroll 1
    for (u32 batch = first_slot; batch < end_slot; batch += 32) {
      const u32 slot = batch + lane_index();
      const u32 row = place(p, slot, end_slot);
      report_bad_ids(p, launch, row == kInvalidRow);
      if (slot < end_slot) placed(slot, row);
    }
  }

  // Any thread may call these two.
  __forceinline__ u32 padded_rows(const DispatchParams& p) const { return start_[p.experts]; }
  __forceinline__ RowTile tile_from(const DispatchParams& p, u32 row) const {
    const u32 expert = label_of(p, row);
    return {expert, min(end_[expert] - row, p.alignment)};
  }

  // The whole grid writes the GEMM's m_indices.
  __forceinline__ void describe(const DispatchParams& p) const {
    const bool offsets = p.alignment == 1;
    const u32 entries = offsets ? p.experts + 1 : p.m;
    for (u32 i = blockIdx.x * INGOT_THREADS + threadIdx.x; i < entries; i += gridDim.x * INGOT_THREADS) {
      p.m_indices[i] = static_cast<i32>(offsets ? start_[i] : label_of(p, i));
    }
  }

 private:
  // A lane with no slot gets kNoRow.
  __forceinline__ u32 place(const DispatchParams& p, u32 slot, u32 end_slot) {
    const u32 expert = served_expert(p, slot < end_slot ? id_of(p, slot) : ~u64{0});
    const bool served = expert < kInvalidRow;
    const u32 alike = __match_any_sync(kAllLanes, expert);
    const u32 row = served ? next_[expert] + __popc(alike & ((1U << lane_index()) - 1)) : expert;
    __syncwarp();
    if (served && alike >> lane_index() == 1) next_[expert] = row + 1;
    __syncwarp();
    return row;
  }

  // For now, next_ counts the slots before the block's first, and end_ the others.
  template <class Id>
  __forceinline__ void count(const DispatchParams& p, u32 first_slot) {
    constexpr u32 kInFlight = 8;
    const u32 slots = p.tokens * p.top_k;
#pragma unroll 1
    for (u32 batch = threadIdx.x; batch < slots; batch += kInFlight * INGOT_THREADS) {
      u64 ids[kInFlight];
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i) {
        const u32 slot = batch + i * INGOT_THREADS;
        ids[i] = slot < slots ? id_at<Id>(p, slot) : ~u64{0};
      }
      if (p.expert_map != nullptr) {
#pragma unroll
        for (u64& id : ids) id = local_expert(p, id);
      }
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i) {
        u32* const counts = batch + i * INGOT_THREADS < first_slot ? next_ : end_;
        if (ids[i] < p.experts) atomicAdd(counts + static_cast<u32>(ids[i]), 1U);
      }
    }
  }

  __forceinline__ void lay_out_runs(const DispatchParams& p) {
    const u32 share = ceil_div<u32>(p.experts, INGOT_THREADS);
    const u32 first = threadIdx.x * share;
    const u32 end = min(first + share, p.experts);
    const auto padded = [&](u32 rows) {
      return p.alignment == 1 ? rows : ceil_div(rows, p.alignment) * p.alignment;
    };
    u32 own = 0;
#pragma unroll 1
    for (u32 expert = first; expert < end; ++expert) own += padded(next_[expert] + end_[expert]);
    const u32 through_lane = inclusive_sum(own);
    if (lane_index() == 31) of_warp_[threadIdx.x / 32] = through_lane;
    __syncthreads();
    const u32 of_earlier_warp = lane_index() < threadIdx.x / 32 ? of_warp_[lane_index()] : 0;
    u32 row = __reduce_add_sync(kAllLanes, of_earlier_warp) + through_lane - own;
#pragma unroll 1
    for (u32 expert = first; expert < end; ++expert) {
      const u32 rows = next_[expert] + end_[expert];
      start_[expert] = row;
      next_[expert] += row;
      end_[expert] = row + rows;
      row += padded(rows);
    }
    if (threadIdx.x == INGOT_THREADS - 1) start_[p.experts] = row;
  }

  // Of experts that start at one row, only the last can have any.
  __forceinline__ u32 label_of(const DispatchParams& p, u32 row) const {
    u32 expert = 0;
#pragma unroll 1
    for (u32 step = 1U << (31 - __clz(p.experts)); step != 0; step /= 2) {
      if (expert + step < p.experts && start_[expert + step] <= row) expert += step;
    }
    return row < end_[expert] ? expert : kNoRow;
  }

  u32 start_[kMostExperts + 1];
  u32 end_[kMostExperts];
  u32 next_[kMostExperts];  // the row of the block's next slot with this expert
  u32 of_warp_[kWarps];
};

}  // namespace ingot::kernels::moe_routing
