// A row that streams through its cluster once. Shared memory keeps only each segment's maximum and the sum of
// its weights, and later passes load again just the segments whose maxima matter to them.
#pragma once

#include "kernels/sampling/edits.cuh"

namespace ingot::kernels::sampling {

// In a round, each thread takes a segment. A thread's rounds are the bits of a word.
constexpr u32 kMostRounds = 32;
constexpr u32 kRoundTokens = INGOT_THREADS * kSegment;
constexpr u32 kRoundsAhead = 4;
constexpr u32 kShortlistCapacity = 2048;

// It takes the place of the windows. A word of padding in 32 spreads a thread's run of segments over the
// banks.
struct Summaries {
  float maxima[kMostRounds * INGOT_THREADS / 32 * 33];
  float sums[kMostRounds * INGOT_THREADS / 32 * 33];  // with the segment's maximum weighing 1
  alignas(8) Candidate shortlist[kShortlistCapacity];
  u32 shortlisted;
  u32 lowest_weight;
  EditedRow row;
  i32 accepted[kMostDrafts];
  Candidate top[kMostTop];
};
static_assert(sizeof(Summaries) <= sizeof(Shared::windows));

__forceinline__ Summaries& summaries() { return reinterpret_cast<Summaries&>(shared().windows); }

// Not inlined, since every pass calls it.
__noinline__ Segment segment_from(u32 first, bool edited) {
  return edited ? summaries().row.edited(first) : summaries().row.as_given(first);
}

__forceinline__ u32 rounds_of(u32 vocabulary) { return ceil_div(vocabulary, kBlocks * kRoundTokens); }

// Starts to bring this warp's tokens of a round into L2.
__forceinline__ void prefetch_round(const void* row, Element type, u32 vocabulary, u32 round) {
  const u32 rounds = rounds_of(vocabulary);
  const u32 first = (block_rank() * rounds + round) * kRoundTokens + threadIdx.x * kSegment;
  if (lane_index() == 0 && round < rounds)
    prefetch_tokens(static_cast<const u8*>(row), type, first, min(first + 32 * kSegment, vocabulary));
}

__forceinline__ void prefetch_start(const void* row, Element type, u32 vocabulary) {
#pragma unroll 1
  for (u32 round = 0; round < kRoundsAhead; ++round) prefetch_round(row, type, vocabulary, round);
}

// Whether any value up to this one can pass.
__forceinline__ bool passes(const auto& test, float value) {
  return __float_as_uint(test.margin(value)) >> 31 == 0;
}
__forceinline__ bool reaches(const AtLeast& test, float maximum) { return passes(test, maximum); }
__forceinline__ bool reaches(const Between& test, float maximum) {
  return maximum >= test.middle || passes(test, maximum);
}

struct Peak {
  float maximum;  // NaN aside
  u32 first;      // of the first segment that has it
  bool any_bad;
};

// It offers the passes of a Span. Every thread of the cluster makes the same calls.
class Summary {
 public:
  __forceinline__ explicit Summary(u32 vocabulary) : rounds_(rounds_of(vocabulary)) {}

  // Reads summaries().row. A factor of 0 leaves out the sums. Each is one thread's, in a fixed order, so no
  // program changes it.
  __forceinline__ Peak read(Team& team, bool edited, float factor) {
    Summaries& s = summaries();
    edited_ = edited;
    forget_floor();
    const bool counts = edited && s.row.counts != nullptr;
    if (counts) prefetch_start(s.row.counts, Element::fp32, s.row.vocabulary);
    if (edited && threadIdx.x == 0) prefetch_masks(s.row);
    Peak own{minus_infinity(), 0, false};
#pragma unroll 1
    for (u32 round = 0; round < rounds_; ++round) {
      prefetch_round(s.row.logits, s.row.type, s.row.vocabulary, round + kRoundsAhead);
      if (counts) prefetch_round(s.row.counts, Element::fp32, s.row.vocabulary, round + kRoundsAhead);
      Segment segment = segment_from(first_of(own_segment(round)), edited);
      float maximum = segment.fold([](float a, float b) { return max_or_nan(a, b); });
      if (maximum != maximum) {
        own.any_bad = true;
        segment.update([](float value, u32 /*i*/) { return fmaxf(value, minus_infinity()); });
        maximum = segment.fold([](float a, float b) { return fmaxf(a, b); });
      }
      if (maximum > own.maximum) own = {maximum, first_of(own_segment(round)), own.any_bad};
      s.maxima[padded(own_segment(round))] = maximum;
      if (factor == 0) continue;
      const float base = fmaxf(maximum, kLowestLive);
      segment.update([&](float value, u32 /*i*/) { return power_of_two((value - base) * factor); });
      s.sums[padded(own_segment(round))] = segment.fold([](float a, float b) { return a + b; });
    }
    // Only a bad row takes a second exchange.
    const u64 packed = u64{signed_key(own.maximum)} << 32 | ~own.first;
    u64 found = team.greatest(own.any_bad ? ~u64{0} : packed);
    const bool any_bad = found == ~u64{0};
    if (any_bad) found = team.greatest(packed);
    return {from_signed_key(found >> 32), ~static_cast<u32>(found), any_bad};
  }

  // In every lane of the warp that calls it.
  __forceinline__ Segment segment_with(u32 token) const {
    return segment_from(token & ~(kSegment - 1), edited_);
  }
  __forceinline__ float value_of(u32 token) const { return segment_with(token).at(token % kSegment); }

  __forceinline__ u32 rounds() const { return rounds_; }

  // Segments count from the block's first.
  static __forceinline__ u32 own_segment(u32 round) { return round * INGOT_THREADS + threadIdx.x; }
  __forceinline__ u32 first_of(u32 segment) const {
    return block_rank() * rounds_ * kRoundTokens + segment * kSegment;
  }
  static __forceinline__ float maximum_of(u32 segment) { return summaries().maxima[padded(segment)]; }

  // Before any filter. It is 0 if each token's mass is, and within 2^-15 of their sum but for their rounding.
  static __forceinline__ u64 mass_of_segment(u32 segment, const Weights& weights) {
    const float top = weights.unfiltered(maximum_of(segment));
    return top > 0.5F ? mass_of(top * summaries().sums[padded(segment)]) : 0;
  }

  __forceinline__ void for_maxima(auto visit) const {
#pragma unroll 2
    for (u32 round = 0; round < rounds_; ++round) visit(maximum_of(own_segment(round)), round);
  }

  // From here on, passes may skip the tokens below the floor. If the others fit, they stay in shared memory.
  __forceinline__ void shortlist(float floor) {
    Summaries& s = summaries();
    __syncthreads();
    if (threadIdx.x == 0) s.shortlisted = 0;
    __syncthreads();
    floor_ = floor;
    for_tokens_where(AtLeast(floor), [&](const Candidate(&found)[1]) {
      const u32 place = atomicAdd(&s.shortlisted, 1U);
      if (place < kShortlistCapacity) s.shortlist[place] = found[0];
    });
    __syncthreads();
    listed_ = s.shortlisted <= kShortlistCapacity;
  }
  __forceinline__ void raise_floor(float floor) { floor_ = fmaxf(floor_, floor); }
  __forceinline__ void forget_floor() { floor_ = kLowestLive, listed_ = false; }

  // Calls visit(segment, first token) for this thread's segments for which wanted(maximum, round) holds.
  // Lanes that have run out get -inf.
  __forceinline__ void for_segments(auto wanted, auto visit) const {
    const EditedRow& row = summaries().row;
    u32 left = 0;
    for_maxima([&](float maximum, u32 round) {
      if (maximum < floor_ || !wanted(maximum, round)) return;
      left |= 1U << round;
      prefetch_to_l2(row.logits + first_of(own_segment(round)) * (row.type == Element::fp32 ? 4 : 2));
    });
#pragma unroll 1
    for (; ballot(left != 0) != 0; left &= left - 1) {
      const u32 first = left != 0 ? first_of(own_segment(__ffs(left) - 1)) : kNowhere;
      visit(segment_from(first, edited_), first);
    }
  }

  template <int kAtOnce = 1>
  __forceinline__ void for_tokens_where(const auto& test, auto visit) const {
    const auto wanted = [&](float value) { return value >= floor_ && passes(test, value); };
    const auto take = [&](const Candidate& token) INGOT_INLINED {
      const Candidate found[] = {token};
      visit(found);
    };
    if (listed_) {
      return for_shortlist([&](const Candidate& token) INGOT_INLINED {
        if (wanted(token.value)) take(token);
      });
    }
    for_segments([&](float maximum, u32 /*round*/) { return reaches(test, maximum); },
                 [&](const Segment& segment, u32 first) INGOT_INLINED {
#pragma unroll 1
                   for (u32 left = segment.where(wanted); left != 0; left &= left - 1) {
                     const u32 index = __ffs(left) - 1;
                     take({segment.at(index), first + index});
                   }
                 });
  }

  // The tokens' numbers are not given.
  __forceinline__ void for_quads(auto visit) const {
    if (listed_) return for_shortlist([&](const Candidate& token) { visit(alone(token.value), 0); });
    for_segments([](float /*maximum*/, u32 /*round*/) { return true; },
                 [&](const Segment& segment, u32 /*first*/) INGOT_INLINED {
                   const float* values = segment.values;
#pragma unroll
                   for (u32 i = 0; i < kSegment; i += 4)
                     visit(float4{values[i], values[i + 1], values[i + 2], values[i + 3]}, 0);
                 });
  }

  static __forceinline__ float4 alone(float value) {
    return {value, minus_infinity(), minus_infinity(), minus_infinity()};
  }

 private:
  static __forceinline__ u32 padded(u32 segment) { return segment + segment / 32; }

  __forceinline__ void prefetch_masks(const EditedRow& row) const {
    const u32 end = min(first_of(rounds_ * INGOT_THREADS), row.vocabulary) / 32;
    const auto prefetch = [&](const i32* mask) {
      if (mask != nullptr)
        prefetch_tokens(reinterpret_cast<const u8*>(mask), Element::fp32, first_of(0) / 32, end);
    };
    prefetch(row.bitmask);
    prefetch(row.prompt);
  }

  static __forceinline__ void for_shortlist(auto visit) {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < summaries().shortlisted; i += INGOT_THREADS)
      visit(Candidate{summaries().shortlist[i]});
  }

  u32 rounds_;
  float floor_ = kLowestLive;
  bool edited_ = false;
  bool listed_ = false;
};

}  // namespace ingot::kernels::sampling
