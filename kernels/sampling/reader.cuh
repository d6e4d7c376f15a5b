// The one pass in which a row streams through its cluster. Shared memory keeps only each segment's maximum
// and the sum of its weights.
#pragma once

#include "kernels/sampling/step_memory.cuh"

namespace ingot::kernels::sampling {

constexpr u32 kRoundsAhead = ROUNDS_AHEAD;

INGOT_SELDOM Segment segment_from(u32 first) {
  const EditedRow& row = summaries().row;
  return row.edited ? row.load_edited(first) : row.logits.load(row.type, first);
}

__forceinline__ u32 rounds_of(u32 vocabulary) { return ceil_div(vocabulary, kBlocks * kRoundTokens); }

// Segments count from the block's first.
__forceinline__ u32 own_segment(u32 round) { return round * INGOT_THREADS + threadIdx.x; }
__forceinline__ u32 first_token(u32 segment, u32 rounds) {
  return block_rank() * rounds * kRoundTokens + segment * kSegment;
}

// Starts to bring the block's tokens of some rounds into L2.
__forceinline__ void prefetch_rounds(const u8* row, Element type, u32 vocabulary, u32 begin, u32 count) {
  const u32 rounds = rounds_of(vocabulary);
  prefetch_tokens(row, type, first_token(begin * INGOT_THREADS, rounds),
                  min(first_token(min(begin + count, rounds) * INGOT_THREADS, rounds), vocabulary));
}

__forceinline__ void prefetch_start(const u8* row, Element type, u32 vocabulary, u32 round = 0) {
  if (threadIdx.x == INGOT_THREADS - 1) prefetch_rounds(row, type, vocabulary, round, kRoundsAhead);
}

// The warps take turns to prefetch.
__forceinline__ bool has_turn(u32 round) { return threadIdx.x == round % kWarps * 32; }

__forceinline__ void prefetch_mask(const i32* mask, u32 vocabulary) {
  if (mask == nullptr) return;
  const u32 rounds = rounds_of(vocabulary);
  const u32 end = min(first_token(rounds * INGOT_THREADS, rounds), vocabulary);
  prefetch_tokens(reinterpret_cast<const u8*>(mask), Element::fp32, first_token(0, rounds) / 32, end / 32);
}

// Calls visit(segment, round) for this thread's segments of one or more rounds, with no edits. Each one's
// loads are in flight during the one before.
template <u32 kBytes>
__forceinline__ void stream_rounds(u32 round, u32 end, auto visit) {
  const EditedRow& row = summaries().row;
  const Source logits = row.logits;
  const Element type = kBytes == 4 ? Element::fp32 : row.type;
  u32 first = first_token(own_segment(round), summaries().rounds);
  Vectors<kBytes> next(logits.address<kBytes>(first));
#pragma unroll 1
  do {
    if (round + kRoundsAhead < end && has_turn(round))
      prefetch_rounds(logits.row, type, row.vocabulary, round + kRoundsAhead, 1);
    const Segment segment = next.widened(type);
    if (round + 1 < end) next.load(logits.address<kBytes>(first + kRoundTokens));
    visit(segment, round);
    first += kRoundTokens;
  } while (++round < end);
}

__forceinline__ void stream_row(u32 round, u32 end, auto visit) {
  if (summaries().row.type == Element::fp32) return stream_rounds<4>(round, end, visit);
  stream_rounds<2>(round, end, visit);
}

struct Peak {
  float maximum;  // NaN aside
  u32 first;      // of the first segment that has it
  bool any_bad;
};

// A factor of 0 leaves out the sum. That is one thread's, in a fixed order, so no program changes it. Until
// the last round, the peak has a round in place of a token.
__forceinline__ void summarise(Segment segment, u32 round, float factor, Peak& peak) {
  float maximum = segment.fold([](float a, float b) { return max_or_nan(a, b); });
  if (maximum != maximum) [[unlikely]] {
    peak.any_bad = true;
    segment.update([](float value, u32 /*i*/) { return fmaxf(value, minus_infinity()); });
    maximum = segment.fold([](float a, float b) { return fmaxf(a, b); });
  }
  if (maximum > peak.maximum) peak = {maximum, round, peak.any_bad};
  summaries().maxima[own_segment(round)] = maximum;
  if (factor == 0) return;
  const float base = fmaxf(maximum, kLowestLive);
  segment.update([&](float value, u32 /*i*/) { return power_of_two((value - base) * factor); });
  summaries().sums[own_segment(round)] = segment.fold([](float a, float b) { return a + b; });
}

__forceinline__ Peak read_plain(float factor) {
  Peak peak{minus_infinity(), 0, false};
  stream_row(0, summaries().rounds, [&](const Segment& segment, u32 round) INGOT_INLINED {
    summarise(segment, round, factor, peak);
  });
  return peak;
}

INGOT_SELDOM Peak read_edited(float factor) {
  // With the counts, twice as much is on its way, and L2 must hold it all.
  constexpr u32 kAhead = (kRoundsAhead + 1) / 2;
  const EditedRow& row = summaries().row;
  const auto prefetch_counts = [&](u32 round, u32 count) {
    if (row.counted.row != nullptr)
      prefetch_rounds(row.counted.row, Element::fp32, row.vocabulary, round, count);
  };
  if (threadIdx.x == 0) prefetch_counts(0, kAhead);
  if (threadIdx.x == 32 || threadIdx.x == 64)
    prefetch_mask(threadIdx.x == 32 ? row.bitmask : row.prompt, row.vocabulary);
  Peak peak{minus_infinity(), 0, false};
#pragma unroll 1
  for (u32 round = 0; round < summaries().rounds; ++round) {
    if (round + kAhead < summaries().rounds && has_turn(round)) {
      prefetch_rounds(row.logits.row, row.type, row.vocabulary, round + kAhead, 1);
      prefetch_counts(round + kAhead, 1);
    }
    summarise(segment_from(first_token(own_segment(round), summaries().rounds)), round, factor, peak);
  }
  return peak;
}

// Summarises this thread's segments of summaries().row.
__forceinline__ Peak read_own_segments(float factor) {
  const Peak peak = summaries().row.edited ? read_edited(factor) : read_plain(factor);
  return {peak.maximum, first_token(own_segment(peak.first), summaries().rounds), peak.any_bad};
}

}  // namespace ingot::kernels::sampling
