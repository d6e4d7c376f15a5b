// A row of which shared memory has only a summary. Each pass loads again just the segments whose maxima
// matter to it.
#pragma once

#include "kernels/sampling/reader.cuh"

namespace ingot::kernels::sampling {

// Whether any value up to this one can pass.
__forceinline__ bool passes(const auto& test, float value) {
  return __float_as_uint(test.margin(value)) >> 31 == 0;
}
__forceinline__ bool reaches(const AtLeast& test, float maximum) { return passes(test, maximum); }
__forceinline__ bool reaches(const Between& test, float maximum) {
  return maximum >= test.middle || passes(test, maximum);
}

// It offers the passes of a Span. Every thread of the cluster makes the same calls.
class Summary {
 public:
  __forceinline__ explicit Summary(u32 vocabulary) : rounds_(rounds_of(vocabulary)) {}

  // Reads summaries().row. A factor of 0 leaves out the sums.
  __forceinline__ Peak read(Team& team, bool edited, float factor) {
    edited_ = edited;
    forget_floor();
    const Peak own = read_own_segments(edited, factor);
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

  __forceinline__ u32 first_of(u32 segment) const { return first_token(segment, rounds_); }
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
