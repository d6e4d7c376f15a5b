// Where tokens stand in a summarised row: one's rank, and the greatest few in order.
#pragma once

#include "kernels/sampling/cuts.cuh"

namespace ingot::kernels::sampling {

// The number of tokens that are at least as great as a finite value.
__noinline__ u32 rank_of(float least) {
  u32 count = 0;
  if (least >= summaries().listed_from) {
    for_tokens(least, kLargest, [&](const Candidate& /*token*/) { ++count; });
  } else {
    for_segments(least, [&](const Segment& segment, u32 /*first*/) {
      count += __popc(segment.where([&](float value) { return value >= least; }));
    });
  }
  return team_sum(count).total;
}

// Orders tokens by value, and among equals from the lowest token.
__forceinline__ u64 order_of(const Candidate& token) {
  return u64{signed_key(token.value)} << 32 | ~token.token;
}

// Leaves the `count` greatest in summaries().top of the first block, in order. Past the last finite value,
// the value is -inf.
__noinline__ void list_greatest(Weights weights, u32 count) {
  Summaries& s = summaries();
  const float floor = floor_of_greatest(count, weights);
  shortlist(floor);
  const Share share = team_sum(threadIdx.x == 0 ? s.shortlisted : 0);
  if (share.total <= kListCapacity) [[likely]] {
    // The first block gathers the shortlists, and each token counts those that come before it.
    Candidate* all = shared().candidates;
    Candidate own{minus_infinity(), 0};
    const bool ranks = block_rank() == 0 && threadIdx.x < share.total;
    if (ranks) {
      u32 owner = 0;
      u32 place = threadIdx.x;
#pragma unroll
      for (u32 rank = 0; rank + 1 < kBlocks; ++rank) {
        const u32 length = of_block(rank, s.shortlisted);
        if (owner == rank && place >= length) ++owner, place -= length;
      }
      all[threadIdx.x] = own = of_block(owner, s.shortlist[place]);
    }
    sync_team();
    u32 place = ranks ? 0 : threadIdx.x;
#pragma unroll 4
    for (u32 i = 0, end = ranks ? share.total : 0; i < end; ++i)
      place += all[i].value > own.value || (all[i].value == own.value && all[i].token < own.token) ? 1 : 0;
    if (place < count) s.top[place] = own;
  } else {
    // Slow, but it needs no room however many tokens tie.
    u64 last = ~u64{0};
#pragma unroll 1
    for (u32 place = 0; place < count; ++place) {
      u64 next = order_of({minus_infinity(), 0});
      for_tokens(floor, kLargest, [&](const Candidate& token) {
        if (order_of(token) < last) next = max(next, order_of(token));
      });
      last = team_greatest(next);
      if (threadIdx.x == 0) s.top[place] = {from_signed_key(last >> 32), ~static_cast<u32>(last)};
    }
  }
  __syncthreads();
}

// For a warp whose first lanes hold possible tokens. The other lanes get the lowest tokens that none of those
// has.
__forceinline__ u32 or_unlisted(u32 token, bool possible) {
  u32 free = ~__reduce_or_sync(kAllLanes, possible && token < 32 ? 1U << token : 0);
  for (u32 lane = __popc(ballot(possible)); lane < lane_index(); ++lane) free &= free - 1;
  return possible ? token : __ffs(free) - 1;
}

}  // namespace ingot::kernels::sampling
