// The one pass in which a row streams through its cluster. Shared memory keeps only each segment's maximum
// and the sum of its weights.
#pragma once

#include "kernels/sampling/step_memory.cuh"

namespace ingot::kernels::sampling {

constexpr u32 kRoundsAhead = 4;

// Not inlined, since every pass calls it.
__noinline__ Segment segment_from(u32 first, bool edited) { return summaries().row.load(first, edited); }

__forceinline__ u32 rounds_of(u32 vocabulary) { return ceil_div(vocabulary, kBlocks * kRoundTokens); }

// Segments count from the block's first.
__forceinline__ u32 own_segment(u32 round) { return round * INGOT_THREADS + threadIdx.x; }
__forceinline__ u32 first_token(u32 segment, u32 rounds) {
  return block_rank() * rounds * kRoundTokens + segment * kSegment;
}
__forceinline__ u32 padded(u32 segment) { return segment + segment / 32; }

// Starts to bring the block's tokens of a round into L2.
__forceinline__ void prefetch_for_block(const void* row, Element type, u32 vocabulary, u32 round) {
  const u32 first = first_token(round * INGOT_THREADS, rounds_of(vocabulary));
  if (round < rounds_of(vocabulary))
    prefetch_tokens(static_cast<const u8*>(row), type, first, min(first + kRoundTokens, vocabulary));
}

__forceinline__ void prefetch_start(const void* row, Element type, u32 vocabulary) {
  if (lane_index() == 0 && threadIdx.x / 32 < kRoundsAhead)
    prefetch_for_block(row, type, vocabulary, threadIdx.x / 32);
}

// The warps take turns.
__forceinline__ void prefetch_round(const void* row, Element type, u32 round) {
  if (threadIdx.x == round % kWarps * 32) prefetch_for_block(row, type, summaries().row.vocabulary, round);
}

__forceinline__ void prefetch_mask(const i32* mask, u32 vocabulary) {
  if (mask == nullptr || threadIdx.x != 0) return;
  const u32 rounds = rounds_of(vocabulary);
  const u32 end = min(first_token(rounds * INGOT_THREADS, rounds), vocabulary);
  prefetch_tokens(reinterpret_cast<const u8*>(mask), Element::fp32, first_token(0, rounds) / 32, end / 32);
}

struct Peak {
  float maximum;  // NaN aside
  u32 first;      // of the first segment that has it
  bool any_bad;
};

// A factor of 0 leaves out the sum. That is one thread's, in a fixed order, so no program changes it.
__forceinline__ void summarise(Segment segment, u32 round, u32 first, float factor, Peak& peak) {
  float maximum = segment.fold([](float a, float b) { return max_or_nan(a, b); });
  if (maximum != maximum) {
    peak.any_bad = true;
    segment.update([](float value, u32 /*i*/) { return fmaxf(value, minus_infinity()); });
    maximum = segment.fold([](float a, float b) { return fmaxf(a, b); });
  }
  if (maximum > peak.maximum || (maximum == peak.maximum && first < peak.first))
    peak = {maximum, first, peak.any_bad};
  summaries().maxima[padded(own_segment(round))] = maximum;
  if (factor == 0) return;
  const float base = fmaxf(maximum, kLowestLive);
  segment.update([&](float value, u32 /*i*/) { return power_of_two((value - base) * factor); });
  summaries().sums[padded(own_segment(round))] = segment.fold([](float a, float b) { return a + b; });
}

// Rounds that need no edits and no care for the row's ends. Each one's loads are in flight during the one
// before.
template <u32 kBytes>
__forceinline__ Peak stream_rounds(u32 round, u32 end, float factor) {
  const EditedRow& row = summaries().row;
  const u8* logits = row.logits;
  const Element type = row.type;
  u32 first = first_token(own_segment(round), rounds_of(row.vocabulary));
  Peak peak{minus_infinity(), 0, false};
  Vectors<kBytes> next(logits + first * kBytes);
#pragma unroll 1
  for (; round < end; ++round, first += kRoundTokens) {
    prefetch_round(logits, type, round + kRoundsAhead);
    const Segment segment = next.widened(type);
    if (round + 1 < end) next.load(logits + (first + kRoundTokens) * kBytes);
    summarise(segment, round, first, factor, peak);
  }
  return peak;
}

// Summarises this thread's segments of summaries().row.
__forceinline__ Peak read_own_segments(bool edited, float factor) {
  const EditedRow& row = summaries().row;
  const u32 rounds = rounds_of(row.vocabulary);
  Peak peak{minus_infinity(), 0, false};
  u32 begin = 0;
  u32 end = 0;
  if (edited) {
    if (row.counts != nullptr) prefetch_start(row.counts, Element::fp32, row.vocabulary);
    prefetch_mask(row.bitmask, row.vocabulary);
    prefetch_mask(row.prompt, row.vocabulary);
  } else {
    const Interior interior(row.logits, row.vocabulary);
    const u32 warp_first = first_token(threadIdx.x - lane_index(), rounds);
    const u32 warp_end = warp_first + 32 * kSegment;
    begin = warp_first < interior.begin ? 1 : 0;
    end = warp_end <= interior.end ? min((interior.end - warp_end) / kRoundTokens + 1, rounds) : 0;
    if (begin < end)
      peak = row.type == Element::fp32 ? stream_rounds<4>(begin, end, factor)
                                       : stream_rounds<2>(begin, end, factor);
  }
#pragma unroll 1
  for (u32 round = 0; round < rounds; ++round) {
    if (round >= begin && round < end) continue;
    prefetch_round(row.logits, row.type, round + kRoundsAhead);
    if (edited && row.counts != nullptr) prefetch_round(row.counts, Element::fp32, round + kRoundsAhead);
    const u32 first = first_token(own_segment(round), rounds);
    summarise(segment_from(first, edited), round, first, factor, peak);
  }
  return peak;
}

}  // namespace ingot::kernels::sampling
