// The cut-offs of a summarised row. The segments' maxima give a floor that few tokens reach, and the exact
// cut-offs are found among those.
#pragma once

#include "kernels/sampling/select.cuh"
#include "kernels/sampling/summary.cuh"

namespace ingot::kernels::sampling {

// No lower value weighs as much.
__forceinline__ float floor_of_weight(const Weights& weights, float weight) {
  constexpr float kOctavesOfSlack = 1e-4F;
  const float octaves = __log2f(weight / kTopWeight) - kOctavesOfSlack;
  return fmaxf(__fadd_rd(weights.maximum, octaves / weights.factor), kLowestLive);
}

// The k greatest tokens are no less than the k greatest maxima. `inside` counts only maxima, so it may be too
// low.
__forceinline__ Bracket bracket_of_greatest(Team& team, const Summary& row, u32 count, float maximum) {
  constexpr u32 kFirstShift = 19;  // 16 bins to an octave of logits
  const KeyRange live{ByCount::key(kLowestLive), ByCount::key(maximum)};
  Bracket bracket{live, 0, 0, count};
  for (u32 shift = kFirstShift;; shift = finest_shift(bracket)) {
    bracket = narrowed(team, ByCount{}, bracket, shift, [&](auto visit) {
      row.for_maxima([&](float value, u32 /*round*/) {
        const Candidate own[] = {{value, 0}};
        visit(own);
      });
    });
    if (bracket.target < count) return {live, 0, bracket.target, count};
    const u64 maxima = bracket.above + bracket.inside;
    if (maxima <= max(kListCapacity * 3 / 4, count + count / 4) || bracket.low == bracket.high)
      return {{bracket.low, live.high}, 0, maxima, count};
  }
}

// The maxima as a row of their own.
struct Maxima {
  const Summary& row;

  __forceinline__ void for_quads(auto visit) const {
    row.for_maxima([&](float value, u32 /*round*/) { visit(Summary::alone(value), 0); });
  }
};

// If the maxima alone outweigh the nucleus, it has no token below the least that they need. Otherwise there
// is no floor.
__forceinline__ float floor_of_nucleus(Team& team, const Summary& row, const Weights& weights) {
  const u64 nucleus = nucleus_of_whole_row();
  const Maxima maxima{row};
  const Bracket bracket = top_p_bracket(team, maxima, ByMass{weights}, 0, nucleus);
  return bracket.target < nucleus ? kLowestLive : floor_of_weight(weights, __uint_as_float(bracket.low));
}

// Top-p's cut-off, where a list that has been dealt holds all that top-k kept.
__forceinline__ float lowest_in_nucleus(List& list, const Weights& weights, float top_p) {
  const u64 nucleus = nucleus_of_whole_row();
  u32& lowest = summaries().lowest_weight;
  if (threadIdx.x == 0) lowest = __float_as_uint(kLargest);
  const float weight = weights(list.mine().value);
  const Rank<u64> rank = list.rank(__float_as_uint(weight), mass_of(weight));
  if (rank.counts && rank.above < (nucleus != 0 ? nucleus : nucleus_mass(top_p, rank.total)))
    atomicMin(&lowest, __float_as_uint(weight));
  __syncthreads();
  return __uint_as_float(lowest);
}

// Leaves in `weights` what the filters keep. `floor` is the nucleus's, if it has been looked for.
__forceinline__ void apply_filters(Team& team, Summary& row, float floor, Weights& weights) {
  const Filters& filters = summaries().filters;
  const float min_p_weight = filters.min_p * weights.unfiltered(weights.maximum);
  Bracket bracket{};
  if (filters.top_k != 0) {
    bracket = bracket_of_greatest(team, row, filters.top_k, weights.maximum);
    floor = ByCount::value(bracket.low);
  } else if (filters.min_p > 0) {
    floor = floor_of_weight(weights, min_p_weight);
  }
  if (floor > kLowestLive || filters.top_k != 0) row.shortlist(floor);
  weights.lowest_value = floor;
  if (filters.min_p_first) weights.drop_below(min_p_weight);

  bool needs_top_p = filters.top_p < 1;
  if (filters.top_k != 0) {
    List list;
    const bool listed = gather(team, row, ByCount{}, bracket, list, true);
    weights.lowest_value = ByCount::value(listed ? cut_off(list, ByCount{}, bracket) : bracket.low);
    row.raise_floor(weights.lowest_value);
    if (needs_top_p && listed && bracket.above == 0) {
      weights.drop_below(lowest_in_nucleus(list, weights, filters.top_p));
      needs_top_p = false;
    }
  }
  if (needs_top_p) {
    const u64 nucleus = filters.min_p_first
                            ? nucleus_mass(filters.top_p, total_mass(team, row, weights).total)
                            : nucleus_of_whole_row();
    const ByMass order{weights};
    bracket = top_p_bracket(team, row, order, filters.top_p, nucleus);
    List list;
    const bool listed = gather(team, row, order, bracket, list, false);
    weights.drop_below(__uint_as_float(listed ? cut_off(list, order, bracket) : bracket.low));
  }
  weights.drop_below(min_p_weight);
  row.raise_floor(floor_of_weight(weights, weights.lowest_weight));
}

}  // namespace ingot::kernels::sampling
