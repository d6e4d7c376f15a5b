// Where tokens stand in a summarised row: one's rank, and the greatest few in order.
#pragma once

#include "kernels/sampling/cuts.cuh"

namespace ingot::kernels::sampling {

// The number of tokens that are at least as great as a finite value.
__forceinline__ u32 rank_of(Team& team, const Summary& row, float least) {
  u32 count = 0;
  row.for_segments([&](float maximum, u32 /*round*/) { return maximum >= least; },
                   [&](const Segment& segment, u32 /*first*/) {
                     count += __popc(segment.where([&](float value) { return value >= least; }));
                   });
  return team.sum(count, {}).total;
}

// Orders tokens by value, and among equals from the lowest token.
__forceinline__ u64 order_of(const Candidate& token) {
  return u64{signed_key(token.value)} << 32 | ~token.token;
}

// Leaves the `count` greatest in summaries().top of the first block, in order. Past the last finite value,
// the value is -inf.
__forceinline__ void list_greatest(Team& team, const Summary& row, float maximum, u32 count) {
  Candidate* top = summaries().top;
  Bracket bracket = bracket_of_greatest(team, row, count, maximum);
  List list;
  if (!gather(team, row, ByCount{}, bracket, list, true) || bracket.above != 0) {
    // Slow, but it needs no room however many tokens tie.
    u64 last = ~u64{0};
    for (u32 place = 0; place < count; ++place) {
      u64 next = order_of({minus_infinity(), 0});
      row.for_tokens_where(ByCount::values(bracket), [&](const Candidate(&found)[1]) {
        if (order_of(found[0]) < last) next = max(next, order_of(found[0]));
      });
      last = team.greatest(next);
      if (threadIdx.x == 0) top[place] = {from_signed_key(last >> 32), ~static_cast<u32>(last)};
    }
  } else if (block_rank() == 0) {
    list.deal();
    constexpr u32 kTokenBits = 20;
    const u32 greater = list.rank(ByCount::key(list.mine().value), 1U).above;
    const Rank<u32> place = list.rank(~(greater << kTokenBits | list.mine().token), 1U);
    // A thread with no entry is past the list's end, and so has a place of its own.
    const u32 index = place.counts ? place.above : threadIdx.x;
    if (index < count) top[index] = place.counts ? list.mine() : Candidate{minus_infinity(), 0};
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
