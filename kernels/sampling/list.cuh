// A few tokens of a row, one to a thread, ranked by comparing each with all.
#pragma once

#include "kernels/sampling/orders.cuh"

namespace ingot::kernels::sampling {

template <class Weight>
struct Rank {
  bool counts;   // false in a thread whose entry is missing or weightless
  Weight above;  // the weight of entries with greater keys
  Weight total;
};

class List {
 public:
  // False if the range has too many tokens. The team must make another exchange before it collects again.
  __forceinline__ bool collect(auto& span, const auto& order, const KeyRange& range) {
    Shared& s = shared();
    if (threadIdx.x == 0) s.candidate_count = 0;
    if (threadIdx.x < kRankingsPerList) s.list_sizes[threadIdx.x] = 0;
    __syncthreads();
    span.for_tokens_where(order.values(range), [&](const Candidate(&found)[1]) {
      if (!order.admits(found[0].value) || !range.holds(order.key(found[0].value))) return;
      const u32 place = atomicAdd(&s.candidate_count, 1U);
      if (place < kListCapacity) s.candidates[place] = found[0];
    });
    sync_cluster_shared();
    of_block_ = lane_index() < kBlocks ? in_block(lane_index(), s.candidate_count) : 0;
    size_ = __reduce_add_sync(kAllLanes, of_block_);
    return size_ <= kListCapacity;
  }

  // Deals the whole cluster's tokens to this block's threads.
  __forceinline__ void deal() {
    u32 place = threadIdx.x;
#pragma unroll
    for (u32 rank = 0; rank + 1 < kBlocks; ++rank) {
      const u32 count = from_lane(of_block_, rank);
      if (owner_ == rank && place >= count) {
        ++owner_;
        place -= count;
      }
    }
    if (has_entry()) mine_ = in_block(owner_, shared().candidates[place]);
  }

  __forceinline__ const Candidate& mine() const { return mine_; }
  __forceinline__ u32 owner() const { return owner_; }

  // The whole block calls this, at most kRankingsPerList times.
  template <class Weight>
  __forceinline__ Rank<Weight> rank(u32 key, Weight weight) {
    Shared& s = shared();
    auto* entries = reinterpret_cast<ListEntry<Weight>*>(s.ranking.entries);
    u32& size = s.list_sizes[rankings_++];
    Rank<Weight> result{has_entry() && weight != 0, 0, 0};
    __syncthreads();
    if (result.counts) entries[atomicAdd(&size, 1U)] = {weight, key};
    __syncthreads();
    if (!result.counts) return result;
#pragma unroll 8
    for (u32 i = 0, end = size; i < end; ++i) {
      const ListEntry<Weight> other = entries[i];
      result.total += other.weight;
      if (other.key > key) result.above += other.weight;
    }
    return result;
  }

 private:
  __forceinline__ bool has_entry() const { return threadIdx.x < size_; }

  u32 of_block_ = 0;  // lane i has the count of block i
  u32 size_ = 0;
  u32 rankings_ = 0;
  u32 owner_ = 0;
  Candidate mine_{};
};

}  // namespace ingot::kernels::sampling
