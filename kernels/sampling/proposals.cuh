// Two ways to draw from a summarised row. One proposes tokens until the filters keep one, so that no cut-off
// has to be found. The other is a race among the tokens that the filters have kept.
#pragma once

#include "kernels/sampling/cuts.cuh"

namespace ingot::kernels::sampling {

// The blocks of a token's random stream. Those of a request whose drafts have probabilities are apart from
// all that `sample` or another step may have drawn the drafts with.
constexpr u32 kProposals = 32;
constexpr u32 kTestBlock = kProposals;
constexpr u32 kRaceBlocks = 1 << 20;

__noinline__ PhiloxBlock random_block(u32 index) {
  return summaries().stream.block(summaries().verifying ? index + (1U << 31) : index);
}

// Of all its tokens, or 0 if `weights` keeps none. It is within 2^-15 of the sum of their masses, but for
// their rounding.
__forceinline__ u64 mass_of_segment(u32 segment, const Weights& weights) {
  const float top = weights.unfiltered(summaries().maxima[segment]);
  return mass_of(top > 0.5F && top >= weights.lowest_weight ? top * summaries().sums[segment] : 0);
}

// Fills own_share(), and with no filter row_mass(). It returns this thread's part: a run of consecutive
// segments, so that the parts are in the tokens' order.
__noinline__ u64 weigh_row(Weights weights) {
  const u32 run = summaries().rounds;
  // Runs of even length start at different places, which spreads them over the banks.
  u32 place = run % 2 == 0 ? lane_index() % run : 0;
  u64 mass = 0;
#pragma unroll 4
  for (u32 i = 0; i < run; ++i) {
    mass += mass_of_segment(threadIdx.x * run + place, weights);
    place = place + 1 == run ? 0 : place + 1;
  }
  const Share share = team_sum(mass);
  if (lane_index() == 0) own_share() = share;
  if (lane_index() == 0 && weights.lowest_weight == 0) row_mass() = share.total;
  __syncwarp();
  return mass;
}

// For the warp whose share holds the point: the first token at which the running mass exceeds it. Only that
// token's segment is loaded.
__forceinline__ Candidate token_at_point(const Weights& weights, u64 own_mass, u64 point) {
  const u32 rounds = summaries().rounds;
  const u32 run = (threadIdx.x - lane_index() + lane_holding(own_mass, point, running_sum)) * rounds;
  u32 place = 0;
#pragma unroll 1
  for (u32 passed = 32; passed == 32; place += passed) {
    const u32 own = place + lane_index();
    passed = lane_holding(own < rounds ? mass_of_segment(run + own, weights) : 0, point, running_sum);
  }
  const u32 first = first_token(run + place, rounds);
  const float value = value_of(first + lane_index() % kSegment);
  const u64 mass = lane_index() < kSegment && value >= kLowestLive ? mass_of(weights.unfiltered(value)) : 0;
  // The tokens' masses may sum to a little less than the segment's.
  point = min(point, warp_sum(mass) - 1);
  const u32 index = lane_holding(mass, point, running_sum);
  return {from_lane(value, index), first + index};
}

// The first of `count` proposals that `weights` keeps, or kNoToken. They take the random blocks from `block`,
// and the warps work on theirs side by side.
__forceinline__ Candidate propose(const Weights& weights, u64 own_mass, u32 block, u32 count) {
  constexpr u32 kTokenBits = 24;
  const u64 point = own_share().point(random_block(block + lane_index()).low);
  u64 found = 0;
#pragma unroll 1
  for (u32 own = ballot(lane_index() < count && point < own_share().own); own != 0 && found == 0;
       own &= own - 1) {
    const u32 index = __ffs(own) - 1;
    const Candidate proposal = token_at_point(weights, own_mass, from_lane(point, index));
    if (weights(proposal.value) > 0)
      found = u64{(count - index) << kTokenBits | proposal.token} << 32 | __float_as_uint(proposal.value);
  }
  found = team_greatest(found);
  if (found == 0) return {weights.maximum, kNoToken};
  return {__uint_as_float(static_cast<u32>(found)), static_cast<u32>(found >> 32) % (1 << kTokenBits)};
}

// This thread's part of the mass of the tokens that weigh more than `weight`: of the block's segments that
// can have any, or if `end` is not 0, of all that are in some rounds.
INGOT_SELDOM u64 mass_above(Weights weights, float weight, u32 begin, u32 end) {
  const float bar = weight / kTopWeight;
  u64 mass = 0;
  const auto add = [&](Segment segment, u32 /*where*/) INGOT_INLINED {
    segment.update([&](float value, u32 /*i*/) {
      const float own = power_of_two((value - weights.maximum) * weights.factor);
      return own > bar ? own : 0;
    });
    mass += mass_of(segment.fold([](float a, float b) { return a + b; }) * kTopWeight);
  };
  if (end == 0) {
    for_segments(floor_of_weight(weights, weight), add);
  } else {
    const EditedRow& from = summaries().row;
    prefetch_start(from.logits.row, from.type, from.vocabulary, begin);
    stream_row(begin, end, add);
  }
  return mass;
}

// Whether the tokens that weigh more than `weight` have less mass than the nucleus. A segment's part of that
// is between its maximum's mass and its own, which nearly always decides for a peaked row. A flat row streams
// again, a part at a time, until it does. The bounds are strict, so the answer does not depend on the parts.
__forceinline__ bool is_in_nucleus(const Weights& weights, float weight) {
  constexpr float kFirstRounds = 10;
  constexpr float kRounding = 0x1p-14F;
  const u64 total = row_mass();
  if (total + (total >> 13) - mass_of(weight) < nucleus_of_whole_row()) return true;
  u64 above = 0;
  float first_excess = 0;
#pragma unroll 1
  for (u32 done = 0;;) {
    const float floor = floor_of_weight(weights, weight);
    float least = 0;
    float most = 0;
    for_fours(done, floor, [&](u32 first, const float4& maxima) {
      const auto add = [&](float maximum, float sum) {
        const float top = weights.unfiltered(maximum);
        least += top > weight ? top - 1 : 0;
        most += maximum >= floor ? fmaf(top, sum, kSegment) : 0;
      };
      const float4 sums = *reinterpret_cast<const float4*>(summaries().sums + first);
      add(maxima.x, sums.x), add(maxima.y, sums.y), add(maxima.z, sums.z), add(maxima.w, sums.w);
    });
    // One exchange sums both bounds, in units that leave each 30 bits, or else the mass itself.
    const u32 shift = 34 - __clz(static_cast<u32>(row_mass() >> 32));
    const u64 lower = (above + mass_of(fmaxf(least, 0) * (1 - kRounding))) >> shift;
    const u64 upper = ((above + mass_of(most * (1 + kRounding))) >> shift) + 1;
    const bool exact = done == summaries().rounds;
    const u64 sum = team_sum(exact ? above : lower << 32 | upper).total;
    const u64 nucleus = nucleus_of_whole_row();
    if (exact) return sum < nucleus;
    const u64 low = sum >> 32 << shift;
    const u64 high = (sum & 0xFFFFFFFF) << shift;
    if (low >= nucleus || high < nucleus) return high < nucleus;
    const bool flat = done != 0 || (!summaries().row.edited && high - low > high / 4);
    // The upper bound falls about evenly, which tells how much more it needs.
    const auto excess = static_cast<float>(high - nucleus);
    if (done == 0) first_excess = excess;
    const float pace = __fdividef(excess, fmaxf(first_excess - excess, 1));
    const float part = done == 0 ? kFirstRounds : 1.1F * pace * static_cast<float>(done) + 2;
    const u32 end = flat ? min(done + static_cast<u32>(fminf(part, kMostRounds)), summaries().rounds)
                         : summaries().rounds;
    above += mass_above(weights, weight, done, flat ? end : 0);
    done = end;
  }
}

// The first proposal that top-p or min-p keeps, or kNoToken. Proposal i takes block i of the random
// stream. Without top-p, they come only from the segments in which min-p keeps a token.
__forceinline__ Candidate draw_by_proposals(Weights weights, u64 own_mass) {
  const Filters& filters = summaries().filters;
  weights.drop_below(filters.min_p * kTopWeight);
  if (filters.min_p > 0) own_mass = weigh_row(weights);
  float failed = 0;
#pragma unroll 1
  for (u32 block = 0; block < kProposals; ++block) {
    const Candidate proposal = propose(weights, own_mass, block, filters.min_p > 0 ? kProposals : 1);
    if (filters.top_p >= 1) return proposal;
    const float weight = weights.unfiltered(proposal.value);
    if (weight > failed && is_in_nucleus(weights, weight)) return proposal;
    failed = fmaxf(failed, weight);
  }
  return {weights.maximum, kNoToken};
}

// What is left of a token's weight once a draft has been rejected.
struct Residual {
  const u8* drafted;  // the probabilities that the draft was drawn from, or null to leave the whole weight
  Element type;
  float reciprocal;  // of the kept mass, or 1

  __forceinline__ float target(float weight) const {
    return weight > 0.5F ? __fmul_rn(weight, reciprocal) : 0;
  }
  __forceinline__ float of(float weight, u32 token) const {
    if (drafted == nullptr || target(weight) == 0) return target(weight);
    const float probability = load_element(drafted, type, token);
    return is_probability(probability) ? target(weight) - probability : not_a_number();
  }
};

constexpr u32 kVoidRace = 0xFFFFFFFE;

// The token with the greatest weight / E, for an exponential E of its own, follows the weights in whatever
// order they are visited. The result is kNoToken if no weight is positive, and kVoidRace if one is NaN.
__forceinline__ u32 race_among(const Weights& weights, const Residual& residual, auto for_runners) {
  u64 best = 0;
  for_runners([&](const Candidate& found) INGOT_INLINED {
    const u32 token = found.token;
    const float weight = residual.of(weights(found.value), token);
    if (weight != weight) best = u64{0xFFFFFFFF} << 32 | ~kVoidRace;
    if (!(weight > 0)) return;
    const PhiloxBlock words = random_block(kRaceBlocks + token / 4);
    const auto word = static_cast<u32>(((token & 2) != 0 ? words.high : words.low) >> token % 2 * 32);
    const float uniform = fmaf(__uint2float_rz(word), 0x1p-32F, 0x1p-33F);
    // E exceeds the uniform number, so most tokens lose without a logarithm.
    if (weight < 0.99F * uniform * __uint_as_float(best >> 32)) return;
    best = max(best, u64{__float_as_uint(weight / -log1pf(-uniform))} << 32 | ~token);
  });
  return ~static_cast<u32>(team_greatest(best));
}

INGOT_SELDOM u32 race_in_row(Weights weights, Residual residual) {
  return race_among(weights, residual,
                    [&](auto visit) INGOT_INLINED { for_tokens(floor_of_kept(weights), kLargest, visit); });
}

__forceinline__ u32 race(const Weights& weights) {
  constexpr Residual kWhole{nullptr, Element::fp32, 1};
  if (!is_shortlisted(weights.lowest_value)) [[unlikely]]
    return race_in_row(weights, kWhole);
  return race_among(weights, kWhole, [](auto visit) INGOT_INLINED { for_shortlisted(visit); });
}

struct Verdict {
  u32 token;
  bool sound;
};

// The draft if it passes its test, and otherwise a token of the residual. `mass` is what `weights` keeps. Bad
// probabilities give `sound` false, and a token of the target.
INGOT_SELDOM Verdict verify(Weights weights, u64 mass, const u8* drafted, Element type) {
  const i32 draft = summaries().draft;
  const float probability = load_element(drafted, type, draft);
  bool sound = is_probability(probability);
  Residual residual{sound ? drafted : nullptr, type, 1 / static_cast<float>(mass)};
  if (sound &&
      is_accepted(random_block(kTestBlock).low, probability, residual.target(weights(value_of(draft)))))
    return {static_cast<u32>(draft), true};
#pragma unroll 1
  for (;; residual.drafted = nullptr) {
    const u32 token = race_in_row(weights, residual);
    sound = sound && token != kVoidRace;
    // If the target nowhere exceeds the draft, the second turn draws from the target itself.
    if (token < kVoidRace || residual.drafted == nullptr) return {token, sound};
  }
}

}  // namespace ingot::kernels::sampling
