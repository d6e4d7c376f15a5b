// The cut-off of top-k or top-p: the greatest key whose tokens, with all above them, weigh a target. Each
// round of a histogram leaves a 64th of the keys, so no row takes more than seven, and nothing is random.
#pragma once

#include "kernels/sampling/list.cuh"

namespace ingot::kernels::sampling {

// The keys among which the cut-off is.
struct Bracket : KeyRange {
  u64 above = 0;
  u64 inside = 0;
  u64 target = 0;  // 0 before the first round
};

// A bin has a word for each lane, so that the time does not depend on how many tokens share it. What
// overflows a word is counted in the mailbox.
template <class Order>
__forceinline__ void fill_histogram(u64* mailbox, Span& span, const Order& order, const Bracket& bracket,
                                    u32 shift) {
  Shared& s = shared();
  __syncthreads();
  for (u32 i = threadIdx.x; i < kBins * 8; i += INGOT_THREADS) reinterpret_cast<uint4*>(s.histogram)[i] = {};
  if (threadIdx.x < kBins) mailbox[threadIdx.x] = 0;
  __syncthreads();
  span.for_quads([&](const float4& quad, u32 /*token*/) {
    const float values[] = {quad.x, quad.y, quad.z, quad.w};
    // Tokens outside the bracket add 0: with no branches, the four additions overlap.
    u32 bins[4];
    u32 units[4];
    u32 before[4];
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const u32 key = order.key(values[i]);
      bins[i] = min(bracket.depth(key) >> shift, kBins - 1);
      units[i] = bracket.holds(order, values[i]) ? Order::units(key) : 0;
      before[i] = atomicAdd(&s.histogram[bins[i]][lane_index()], units[i]);
    }
    if constexpr (Order::kCarries) {
      if ((before[0] | before[1] | before[2] | before[3]) >> 31 == 0) return;
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        if (before[i] > ~units[i]) atomicAdd(reinterpret_cast<u32*>(mailbox + bins[i]) + 1, 1U);
      }
    }
  });
  __syncthreads();
}

template <class Order>
__forceinline__ void post_histogram(u64* mailbox, const Bracket& bracket, u32 shift) {
  if (threadIdx.x >= 4 * kBins) return;
  const uint4* eight = reinterpret_cast<const uint4*>(shared().histogram) + threadIdx.x * 2;
  const auto add = [](const uint4& words) { return u64{words.x} + words.y + words.z + words.w; };
  u64 sum = add(eight[0]) + add(eight[1]);
  sum += __shfl_xor_sync(kAllLanes, sum, 1);
  sum += __shfl_xor_sync(kAllLanes, sum, 2);
  if (threadIdx.x % 4 != 0) return;
  const u32 bin = threadIdx.x / 4;
  sum += mailbox[bin];
  // A bin past the bracket's end is empty, and has no scale.
  mailbox[bin] = sum != 0 ? sum << Order::scale(bracket.high - (bin << shift)) : 0;
}

template <class Order>
__forceinline__ Crossing find_crossing(const u64* mailbox, const Order& order, const Bracket& bracket) {
  struct alignas(16) TwoBins {
    u64 first;
    u64 second;
  };
  if (warp_index() == 0) {
    TwoBins bins{};
#pragma unroll
    for (u32 rank = 0; rank < kBlocks; ++rank) {
      const TwoBins part = in_block(rank, reinterpret_cast<const TwoBins*>(mailbox)[lane_index()]);
      bins = {bins.first + part.first, bins.second + part.second};
    }
    const u64 through = bracket.above + running_sum(bins.first + bins.second);
    const u64 target = bracket.target != 0 ? bracket.target : order.target(from_lane(through, 31));
    if (lane_index() == first_lane(through >= target)) {
      const u64 between = through - bins.second;
      shared().crossing = between >= target
                              ? Crossing{target, between - bins.first, bins.first, 2 * lane_index()}
                              : Crossing{target, between, bins.second, 2 * lane_index() + 1};
    }
  }
  __syncthreads();
  return shared().crossing;
}

// Narrows until the bracket is one key, or its tokens fit a list.
template <class Order>
__forceinline__ Bracket narrow(Team& team, Span& span, const Order& order, float maximum) {
  Bracket bracket{{Order::lowest_key(), Order::highest_key(maximum)}};
  u32 shift = Order::kFirstShift;
  while (true) {
    u64* mailbox = team.next_mailbox();
    fill_histogram(mailbox, span, order, bracket, shift);
    post_histogram<Order>(mailbox, bracket, shift);
    sync_team();
    const Crossing crossing = find_crossing(mailbox, order, bracket);

    const u32 high = bracket.high - (crossing.bin << shift);
    const u32 below = high - bracket.low;
    const u32 width = crossing.bin == kBins - 1 ? below : min(below, (1U << shift) - 1);
    bracket = {{high - width, high}, crossing.above, crossing.inside, crossing.target};
    // Each token weighs at least what the lowest key does.
    if (width == 0 || bracket.inside <= kListCapacity * weight_of<Order>(bracket.low)) return bracket;
    shift = 32 - __clz(width / kBins);
  }
}

template <class Order>
__forceinline__ u32 cut_off(Span& span, const Order& order, const Bracket& bracket) {
  if (bracket.low == bracket.high) return bracket.low;
  Shared& s = shared();
  if (threadIdx.x == 0) s.lowest_kept = bracket.high;
  List list(span, order, bracket);
  list.deal();
  const u32 key = order.key(list.mine().value);
  const Rank rank = list.rank(key, weight_of<Order>(key));
  if (rank.total != 0 && bracket.above + rank.above < bracket.target) atomicMin(&s.lowest_kept, key);
  __syncthreads();
  return s.lowest_kept;
}

}  // namespace ingot::kernels::sampling
