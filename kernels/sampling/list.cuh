// A few tokens of a row, one to a thread, ranked by comparing each with all.
#pragma once

#include "kernels/sampling/orders.cuh"
#include "kernels/sampling/span.cuh"

namespace ingot::kernels::sampling {

struct Rank {
  u64 above;  // the weight of entries with greater keys
  u64 total;
};

class List {
 public:
  // Collects the tokens in the range, of which there are at most kListCapacity. The team
  // must make another exchange before the next list.
  template <class Order>
  __forceinline__ List(Span& span, const Order& order, const KeyRange& range) {
    Shared& s = shared();
    if (threadIdx.x == 0) s.candidate_count = 0;
    if (threadIdx.x < kRankingsPerList) s.list_sizes[threadIdx.x] = 0;
    __syncthreads();
    const auto offer = [&](float value, u32 token) {
      if (range.holds(order, value)) s.candidates[atomicAdd(&s.candidate_count, 1U)] = {value, token};
    };
    span.for_quads([&](const float4& quad, u32 token) {
      const auto depth = [&](float value) { return range.depth(order.key(value)); };
      if (min(min(depth(quad.x), depth(quad.y)), min(depth(quad.z), depth(quad.w))) > range.depth(range.low))
        return;
      offer(quad.x, token);
      offer(quad.y, token + 1);
      offer(quad.z, token + 2);
      offer(quad.w, token + 3);
    });
    sync_team();
  }

  // Deals the whole cluster's tokens to this block's threads.
  __forceinline__ void deal() {
    const Shared& s = shared();
    const u32 count = lane_index() < kBlocks ? in_block(lane_index(), s.candidate_count) : 0;
    u32 owner = 0;
    u32 place = 0;
#pragma unroll
    for (u32 rank = 0; rank < kBlocks; ++rank) {
      if (threadIdx.x >= size_) {
        owner = rank;
        place = threadIdx.x - size_;
      }
      size_ += from_lane(count, rank);
    }
    if (has_entry()) mine_ = in_block(owner, s.candidates[place]);
  }

  __forceinline__ const Candidate& mine() const { return mine_; }

  // The whole block calls this, at most kRankingsPerList times. Weightless entries get zeros.
  __forceinline__ Rank rank(u32 key, u64 weight) {
    Shared& s = shared();
    u32& size = s.list_sizes[rankings_++];
    const bool ranked = has_entry() && weight != 0;
    __syncthreads();
    if (ranked) s.list[atomicAdd(&size, 1U)] = {weight, key};
    __syncthreads();
    Rank result{};
    if (!ranked) return result;
#pragma unroll 8
    for (u32 i = 0, end = size; i < end; ++i) {
      const ListEntry other = s.list[i];
      result.total += other.weight;
      if (other.key > key) result.above += other.weight;
    }
    return result;
  }

 private:
  __forceinline__ bool has_entry() const { return threadIdx.x < size_; }

  u32 size_ = 0;
  u32 rankings_ = 0;
  Candidate mine_{};
};

}  // namespace ingot::kernels::sampling
