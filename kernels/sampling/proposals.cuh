// Two ways to draw from a summarised row. One proposes a token from the whole row and tests it against the
// mass above it, so that no cut-off has to be found. The other is a race among the tokens that the filters
// have kept.
#pragma once

#include "kernels/sampling/summary.cuh"

namespace ingot::kernels::sampling {

// Of a run of consecutive segments, so that the threads' sums are in the tokens' order.
__forceinline__ u64 mass_of_own_run(const Summary& row, const Weights& weights) {
  u64 mass = 0;
#pragma unroll 2
  for (u32 i = 0; i < row.rounds(); ++i)
    mass += Summary::mass_of_segment(threadIdx.x * row.rounds() + i, weights);
  return mass;
}

// Fills own_share().
__forceinline__ void weigh_row(Team& team, const Summary& row, const Weights& weights) {
  const Share share = team.sum(mass_of_own_run(row, weights), {});
  if (lane_index() == 0) own_share() = share;
  __syncwarp();
}

// The first token at which the running mass exceeds its share of `random`. Only its segment is loaded.
__forceinline__ Candidate propose(Team& team, const Summary& row, const Weights& weights, u64 random) {
  uint2 found{0, 0};
  if (own_share().holds(random)) {
    u64 point = own_share().point(random);
    const u32 run =
        (threadIdx.x - lane_index() + lane_holding(mass_of_own_run(row, weights), point)) * row.rounds();
    const u64 of_segment =
        lane_index() < row.rounds() ? Summary::mass_of_segment(run + lane_index(), weights) : 0;
    const u32 first = row.first_of(run + lane_holding(of_segment, point));
    const float value = row.segment_with(first).at(lane_index());
    const u64 mass = lane_index() < kSegment ? mass_of(weights(value)) : 0;
    // The tokens' masses may sum to a little less than the segment's.
    point = min(point, warp_sum(mass) - 1);
    const u32 index = lane_holding(mass, point);
    found = {first + index, __float_as_uint(from_lane(value, index))};
  }
  found = team.maxima(found);
  return {__uint_as_float(found.y), found.x};
}

// Whether the tokens that weigh more than `weight` have less mass than the nucleus. A segment's part of that
// is between its maximum's mass and its own, which nearly always decides for a peaked row. Until it does, one
// more part of the row is loaded. The bounds are strict, so the answer does not depend on the parts.
__forceinline__ bool is_in_nucleus(Team& team, const Summary& row, const Weights& weights, float weight) {
  // Few rows have the memory to themselves, and gain nothing from more exchanges.
  constexpr u32 kParts = 8 / kBlocks;
  const auto part_of = [](u32 round) { return (round + threadIdx.x / 32) % kParts; };
  u64 above = 0;
#pragma unroll 1
  for (u32 part = 0; part < kParts; ++part) {
    u64 least = above;
    u64 most = above;
    row.for_maxima([&](float maximum, u32 round) {
      const float top = weights.unfiltered(maximum);
      if (part_of(round) < part || top <= weight) return;
      least += mass_of(top);
      most += Summary::mass_of_segment(own_segment(round), weights) + kSegment;
    });
    // One exchange sums both bounds, in units that leave each 30 bits.
    const u32 shift = 34 - __clz(static_cast<u32>(own_share().total >> 32));
    const u64 nucleus = nucleus_of_whole_row();
    const u64 bounds = team.sum((least >> shift << 32) + ((most + (most >> 14)) >> shift) + 1, {}).total;
    if (bounds >> 32 << shift >= nucleus) return false;
    if ((bounds & 0xFFFFFFFF) << shift < nucleus) return true;
    row.for_segments(
        [&](float maximum, u32 round) {
          return part_of(round) == part && weights.unfiltered(maximum) > weight;
        },
        [&](const Segment& segment, u32 /*first*/) INGOT_INLINED {
#pragma unroll
          for (const float value : segment.values) {
            const float own = weights.unfiltered(value);
            above += mass_of(own > weight ? own : 0);
          }
        });
  }
  return team.sum(above, {}).total < nucleus_of_whole_row();
}

constexpr u32 kVoidRace = 0xFFFFFFFE;

// The token with the greatest weigh(candidate) / E, for an exponential E of its own, follows the weights in
// whatever order they are visited. random(i) has a word for each of tokens 4i to 4i + 3. The result is
// kNoToken if no weight is positive, and kVoidRace if one is NaN.
__forceinline__ u32 race(Team& team, const Summary& row, auto weigh, auto random) {
  u64 best = 0;
  u32 quad = kNoToken;
  PhiloxBlock words{};
  row.for_tokens_where(AtLeast(kLowestLive), [&](const Candidate(&found)[1]) INGOT_INLINED {
    const u32 token = found[0].token;
    const float weight = weigh(found[0]);
    if (weight != weight) best = u64{0xFFFFFFFF} << 32 | ~kVoidRace;
    if (!(weight > 0)) return;
    if (token / 4 != quad) words = random(quad = token / 4);
    const auto word = static_cast<u32>(((token & 2) != 0 ? words.high : words.low) >> token % 2 * 32);
    const float uniform = fmaf(__uint2float_rz(word), 0x1p-32F, 0x1p-33F);
    // E exceeds the uniform number, so most tokens lose without a logarithm.
    if (weight < 0.99F * uniform * __uint_as_float(best >> 32)) return;
    best = max(best, u64{__float_as_uint(weight / -log1pf(-uniform))} << 32 | ~token);
  });
  return ~static_cast<u32>(team.greatest(best));
}

}  // namespace ingot::kernels::sampling
