// The cut-off of top-k or top-p: the greatest key whose tokens, with all above them, weigh a target. A first
// bracket leaves few tokens, and each later round a 64th of the keys. Nothing is random.
#pragma once

#include "kernels/sampling/histogram.cuh"
#include "kernels/sampling/list.cuh"

namespace ingot::kernels::sampling {

// The keys among which the cut-off is. They share a scale.
struct Bracket : KeyRange {
  u64 above;
  u64 inside;
  u64 target;
};

__forceinline__ u32 finest_shift(const KeyRange& range) {
  return 32 - __clz((range.high - range.low) / kBins);
}

// One round, over the arrays of tokens that for_values(visit) gives. Bins are 1 << shift wide, but the last
// takes all the rest.
template <class Order>
__forceinline__ Bracket narrowed(Team& team, const Order& order, const Bracket& bracket, u32 shift,
                                 auto for_values) {
  const Histogram histogram(team);
  for_values([&]<u32 kCount>(const Candidate(&tokens)[kCount]) {
    // Tokens outside the bracket add 0: with no branches, the additions overlap.
    Histogram::Addition additions[kCount];
#pragma unroll
    for (u32 i = 0; i < kCount; ++i) {
      const u32 key = order.key(tokens[i].value);
      additions[i] =
          histogram.add(min((bracket.high - key) >> shift, kBins - 1),
                        order.admits(tokens[i].value) && bracket.holds(key) ? Order::units(key) : 0);
    }
    if constexpr (Order::kWeighsMass) histogram.carry(additions);
  });
  const Crossing crossing = histogram.cross({bracket.above, bracket.target, 1},
                                            [&](u32 /*bin*/) { return Order::scale(bracket.low); });
  if constexpr (Order::kWeighsMass) histogram.note_mass_above(crossing, false);
  const u32 high = bracket.high - (crossing.bin << shift);
  const u32 below = high - bracket.low;
  const u32 width = crossing.bin == kBins - 1 ? below : min(below, (1U << shift) - 1);
  return {{high - width, high}, crossing.above, crossing.inside, crossing.target};
}

// The k greatest tokens are no less than the k greatest of the threads' maxima, which takes no pass over the
// row. `inside` counts only those maxima, so it may be too low.
__forceinline__ Bracket top_k_bracket(Team& team, u32 top_k, float maximum, float own_maximum) {
  // 16 bins to an octave of logits, or 2 to an octave of probabilities.
  constexpr u32 kFirstShift = kLogits ? 19 : 22;
  constexpr u32 kEnoughForList = kListCapacity * 3 / 4;
  constexpr u32 kFewInBin = 32;
  const KeyRange live{ByCount::key(kLowestLive), ByCount::key(maximum)};
  if (top_k > kBlocks * INGOT_THREADS) return {live, 0, top_k, top_k};
  const Candidate own[] = {{own_maximum, 0}};
  Bracket bracket{live, 0, 0, top_k};
  for (u32 shift = kFirstShift;; shift = finest_shift(bracket)) {
    bracket = narrowed(team, ByCount{}, bracket, shift, [&](auto visit) { visit(own); });
    if (bracket.target < top_k) return {live, 0, bracket.target, top_k};
    const u64 maxima = bracket.above + bracket.inside;
    if (maxima <= kEnoughForList || bracket.inside <= kFewInBin || bracket.low == bracket.high) {
      return {{bracket.low, live.high}, 0, maxima, top_k};
    }
  }
}

// A round over the whole row, with four bins to an octave. Tokens that are not admitted add 0: with no
// branches, a quad's additions overlap. A `nucleus` other than 0 is the mass to keep, in place of `top_p`.
__forceinline__ Bracket top_p_bracket(Team& team, auto& span, const ByMass& order, float top_p,
                                      u64 nucleus = 0) {
  constexpr u32 kShift = 21;
  const auto first_packed = [](u32 bin) { return (kBins - 1 - bin) << kShift; };
  const Histogram histogram(team);
  span.for_quads([&](const float4& quad, u32 /*token*/) {
    const float values[] = {quad.x, quad.y, quad.z, quad.w};
    Histogram::Addition additions[4];
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const u32 packed = order.admits(values[i]) ? ByMass::pack(order.weights.unfiltered(values[i])) : 0;
      additions[i] = histogram.add_from_bottom(packed >> kShift, ByMass::packed_units(packed));
    }
    histogram.carry(additions);
  });
  const Crossing crossing =
      histogram.cross({0, nucleus, top_p}, [&](u32 bin) { return ByMass::packed_scale(first_packed(bin)); });
  histogram.note_mass_above(crossing, true);
  const u32 packed = first_packed(crossing.bin);
  return {{ByMass::first_key(packed), ByMass::first_key(packed + (1U << kShift)) - 1},
          crossing.above,
          crossing.inside,
          crossing.target};
}

// Narrows the bracket until the list holds its tokens, or else returns false with a bracket of one key. With
// `from_top`, a list that has room for the tokens above the bracket takes them too, and `above` becomes 0.
template <class Order>
__forceinline__ bool gather(Team& team, auto& span, const Order& order, Bracket& bracket, List& list,
                            bool from_top) {
  const u32 top = bracket.high;
  while (true) {
    // Each token weighs at least what the lowest key does.
    const u64 room = u64{kListCapacity * Order::units(bracket.low)} << Order::scale(bracket.low);
    if (bracket.inside <= room && list.collect(span, order, bracket)) return true;
    if (bracket.low == bracket.high) return false;
    bracket = narrowed(team, order, bracket, finest_shift(bracket), [&](auto visit) {
      span.template for_tokens_where<Order::kWeighsMass ? 3 : 1>(order.values(bracket), visit);
    });
    if (from_top && bracket.above + bracket.inside <= room) {
      bracket = {{bracket.low, top}, 0, bracket.above + bracket.inside, bracket.target};
    }
  }
}

template <class Order>
__forceinline__ u32 cut_off(List& list, const Order& order, const Bracket& bracket) {
  Ranking& ranking = shared().ranking;
  if (threadIdx.x == 0) ranking.lowest_kept = bracket.high;
  if (threadIdx.x < kBlocks) ranking.kept_units[threadIdx.x] = 0;
  list.deal();
  const u32 key = order.key(list.mine().value);
  // A list's units sum to less than 2^32.
  const Rank<u32> rank = list.rank(key, Order::units(key));
  if (rank.counts && bracket.above + (u64{rank.above} << Order::scale(key)) < bracket.target) {
    atomicMin(&ranking.lowest_kept, key);
    if constexpr (Order::kWeighsMass) atomicAdd(&ranking.kept_units[list.owner()], Order::units(key));
  }
  __syncthreads();
  return ranking.lowest_kept;
}

// After top-p's cut_off(): the mass that it keeps, which the histograms and the list have already counted.
__forceinline__ Share kept_share(const Bracket& bracket) {
  const Shared& s = shared();
  const u32 block = lane_index() % kBlocks;
  const u64 kept =
      in_block(block, s.mass_above) + (u64{s.ranking.kept_units[block]} << ByMass::scale(bracket.low));
  return share_of_block(lane_index() < kBlocks ? kept : 0);
}

}  // namespace ingot::kernels::sampling
