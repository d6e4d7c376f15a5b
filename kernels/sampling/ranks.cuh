// Where tokens stand in a summarised row: one's rank, and the greatest few in order.
#pragma once

#include "kernels/sampling/cuts.cuh"

namespace ingot::kernels::sampling {

// The number of tokens that are at least as great as a finite value.
__forceinline__ u32 rank_of(float least) {
  u32 count = 0;
  if (is_shortlisted(least)) {
    for_tokens(least, kLargest, [&](const Candidate& /*token*/) { ++count; });
  } else {
    for_segments(least, [&](const Segment& segment, u32 /*first*/) {
      count += __popc(segment.where([&](float value) { return value >= least; }));
    });
  }
  return team_sum(count).total;
}

// Leaves the `count` greatest in sorted_tokens. Past the last finite value, the value is -inf.
__forceinline__ void list_greatest(u32 count, float maximum) {
  if (summaries().sorted >= count) return;
  const float floor = sort_greatest(count, maximum);
  if (summaries().sorted != 0) [[likely]]
    return sync_blocks();
  // Slow, but it needs no room however many tokens tie.
  u64 last = ~u64{0};
#pragma unroll 1
  for (u32 place = 0; place < count; ++place) {
    u64 next = order_of({minus_infinity(), 0});
    for_tokens(floor, kLargest, [&](const Candidate& token) {
      if (order_of(token) < last) next = max(next, order_of(token));
    });
    last = team_greatest(next);
    if (threadIdx.x == 0) summaries().sorted_tokens[place] = with_order(last);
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
