// The cut-offs of a summarised row. The segments' maxima give a floor that few tokens reach, and the exact
// cut-offs are found among those.
#pragma once

#include "kernels/sampling/shortlist.cuh"

namespace ingot::kernels::sampling {

// No lower value weighs as much.
__forceinline__ float floor_of_weight(const Weights& weights, float weight) {
  constexpr float kOctavesOfSlack = 1e-4F;
  const float octaves = __log2f(weight / kTopWeight) - kOctavesOfSlack;
  return fmaxf(__fadd_rd(weights.maximum, octaves / weights.factor), kLowestLive);
}

// The least value that the filters may have kept.
__forceinline__ float floor_of_kept(const Weights& weights) {
  return fmaxf(weights.lowest_value, floor_of_weight(weights, fmaxf(weights.lowest_weight, 0.5F)));
}

struct Search {
  u64 target;     // if it is 0, the nucleus of top-p among all that is searched
  bool by_mass;   // otherwise each value weighs 1
  u32 group = 0;  // if it is not 0, the values are the maxima of so many segments, and the cut-off may be low
};

// Ends a round of the cluster's histogram, and returns this thread's bin. Traffic between blocks is slow, so
// each merges one slice of the bins, and sends that to all.
__forceinline__ Bin merged_bin() {
  constexpr u32 kSlice = kCutBins / kBlocks;
  Summaries& s = summaries();
  Histogram& own = s.histogram;
  const u32 thread = threadIdx.x;
  const bool has_bin = thread < kCutBins;
  const u32 turn = s.turn;
  __syncthreads();
  Bin bin{};
  if (has_bin) {
    bin = {u64{own.high_weights[thread]} << 32 | own.low_weights[thread], own.inverses_of_least[thread],
           own.greatest[thread]};
    own.clear(thread);
  }
  if constexpr (kBlocks > 1) {
    const auto relay = [&](u32 hop) {
      if (thread == 0) s.relays[hop].arrive_expecting(sizeof(s.relayed[0]));
      send_to_block(thread / kSlice,
                    reinterpret_cast<uint4*>(&s.relayed[hop][block_rank() * kSlice + thread % kSlice]),
                    {static_cast<u32>(bin.weight), static_cast<u32>(bin.weight >> 32), bin.inverse_of_least,
                     bin.greatest},
                    s.relays[hop]);
      s.relays[hop].wait(turn);
    };
    if (has_bin) {
      relay(0);
      bin = {};
#pragma unroll
      for (u32 rank = 0; rank < kBlocks; ++rank) {
        const Bin part = s.relayed[0][rank * kSlice + thread % kSlice];
        bin = {bin.weight + part.weight, max(bin.inverse_of_least, part.inverse_of_least),
               max(bin.greatest, part.greatest)};
      }
    }
    __syncthreads();
    if (has_bin) {
      relay(1);
      bin = s.relayed[1][thread];
    }
    if (thread == 0) s.turn = 1 - turn;
  }
  return bin;
}

// The threads' bins run from the greatest values down. If all together fall short of the target, it becomes
// their weight.
__noinline__ Bracket crossing_of(Bin bin, u64 above, u64 target) {
  Summaries& s = summaries();
  const u64 through = running_sum(bin.weight);
  if (lane_index() == 31 && threadIdx.x < kCutBins) s.weights_of_warps[threadIdx.x / 32] = through;
  __syncthreads();
  u64 total = above;
#pragma unroll
  for (u32 warp = 0; warp < kCutBins / 32; ++warp) {
    if (warp == threadIdx.x / 32) above = total + through - bin.weight;
    total += s.weights_of_warps[warp];
  }
  target = target == 0 ? nucleus_mass(s.filters.top_p, total) : min(target, total);
  if (above < target && above + bin.weight >= target)
    s.bracket = {target, above, bin.weight, ~bin.inverse_of_least, bin.greatest};
  __syncthreads();
  return s.bracket;
}

// The greatest value that, with all above it, weighs the target, among those that `weights` keeps. Of maxima
// that fall short, it is -inf.
INGOT_SELDOM float cut_off(Weights weights, Search search) {
  constexpr float kFirstReach = 24;
  Summaries& s = summaries();
  float least = weights.lowest_value;
  float most = weights.maximum;
  // The first round's bins are even in value, and its last takes all the rest. Later ones divide the keys.
  const float scale = fminf(__fdividef(kCutBins - 1, fminf(most - least, kFirstReach)), kLargest);
#pragma unroll 1
  for (bool first = true;; first = false) {
    const u32 shift = 32 - __clz((signed_key(most) - signed_key(least)) / kCutBins);
    const auto add = [&](float value) INGOT_INLINED {
      const u64 weight = search.by_mass ? mass_of(weights(value)) : 1;
      if (weight == 0) return;
      const u32 key = signed_key(value);
      const u32 bin = first ? static_cast<u32>(fminf((most - value) * scale, kCutBins - 1))
                            : (signed_key(most) - key) >> shift;
      // Shared memory has no 64-bit addition.
      const u32 before = atomicAdd(&s.histogram.low_weights[bin], static_cast<u32>(weight));
      atomicMax(&s.histogram.inverses_of_least[bin], ~key);
      atomicMax(&s.histogram.greatest[bin], key);
      if (!search.by_mass) return;
      if (const u32 high = (weight + before) >> 32; high != 0)
        atomicAdd(&s.histogram.high_weights[bin], high);
    };
    if (search.group == 0) {
      for_tokens(least, most, [&](const Candidate& token) INGOT_INLINED { add(token.value); });
    } else {
#pragma unroll 1
      for (u32 round = 0; round < summaries().rounds;) {
        float value = minus_infinity();
#pragma unroll 4
        for (const u32 end = min(round + search.group, summaries().rounds); round < end; ++round)
          value = fmaxf(value, s.maxima[own_segment(round)]);
        if (value >= least && value <= most) add(value);
      }
    }
    const Bracket bracket =
        crossing_of(merged_bin(), first ? 0 : s.bracket.above, first ? search.target : s.bracket.target);
    if (search.group != 0 && bracket.target < search.target) return minus_infinity();
    least = from_signed_key(bracket.low);
    most = from_signed_key(bracket.high);
    const u64 slack = search.group == 0 ? 0 : search.by_mass ? bracket.target / 32 : bracket.target / 2 + 64;
    if (bracket.low == bracket.high || bracket.above + bracket.inside <= bracket.target + slack) return least;
  }
}

// The k greatest tokens are no less than the k greatest maxima. With four maxima for each, few more reach
// those.
__forceinline__ float floor_of_greatest(u32 count, Weights weights) {
  const u32 group = max(summaries().rounds * (kBlocks * INGOT_THREADS / 4) / count, 1U);
  weights.keep_all();
  return fmaxf(cut_off(weights, {count, false, group}), kLowestLive);
}

// If the maxima alone outweigh the nucleus, it has no token below the least that they need. Otherwise there
// is no floor.
INGOT_SELDOM float floor_of_nucleus(Weights weights) {
  const float least = cut_off(weights, {nucleus_of_whole_row(), true, 1});
  return least >= kLowestLive ? floor_of_weight(weights, weights.unfiltered(least)) : kLowestLive;
}

// Each of these two is among the tokens that `weights` keeps.
__forceinline__ float cut_of_top_k(const Weights& weights, u32 count) {
  const u32 sorted = summaries().sorted;
  return sorted != 0 ? summaries().sorted_tokens[min(count, sorted) - 1].value
                     : cut_off(weights, {count, false});
}

__forceinline__ float cut_of_top_p(const Weights& weights) {
  if (summaries().sorted == 0) return cut_off(weights, {nucleus_of_whole_row(), true});
  const u32 thread = thread_index();
  const float value = thread < kListCapacity ? summaries().sorted_tokens[thread].value : minus_infinity();
  const Bin own{mass_of(weights(value)), 0, signed_key(value)};
  return from_signed_key(crossing_of(own, 0, nucleus_of_whole_row()).high);
}

// Shortlists what a large top-k, or else min-p, may keep, and returns its floor. With neither, that is the
// nucleus's.
INGOT_SELDOM float shortlist_many(float floor, Weights weights) {
  const Filters& filters = summaries().filters;
  if (filters.top_k != 0) {
    floor = floor_of_greatest(filters.top_k, weights);
  } else if (filters.min_p > 0) {
    floor = floor_of_weight(weights, filters.min_p * kTopWeight);
  }
  if (floor > kLowestLive || filters.top_k != 0) {
    shortlist(floor);
    if (filters.top_k != 0 ? filters.top_k < kListCapacity : filters.top_p < 1) sort_shortlists();
  }
  return floor;
}

// Leaves in `weights` what the filters keep. `floor` is the nucleus's, if it has been looked for.
__forceinline__ void apply_filters(float floor, Weights& weights) {
  const Filters& filters = summaries().filters;
  const float min_p_weight = filters.min_p * kTopWeight;
  const bool few = filters.top_k != 0 && filters.top_k <= kFew;
  floor = few ? sort_greatest(filters.top_k, weights.maximum) : shortlist_many(floor, weights);
  weights.lowest_value = floor;
  if (filters.top_k != 0) weights.lowest_value = cut_of_top_k(weights, filters.top_k);
  if (filters.min_p_first) weights.drop_below(min_p_weight);
  if (filters.top_p < 1) weights.drop_below(weights.unfiltered(cut_of_top_p(weights)));
  weights.drop_below(min_p_weight);
}

INGOT_SELDOM u64 kept_mass(Weights weights) {
  u64 mass = 0;
  for_tokens(floor_of_kept(weights), kLargest,
             [&](const Candidate& token) { mass += mass_of(weights(token.value)); });
  return team_sum(mass).total;
}

}  // namespace ingot::kernels::sampling
