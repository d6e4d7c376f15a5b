// What a block of a step keeps in shared memory about its row. The settings are there to spare registers.
#pragma once

#include "kernels/sampling/edits.cuh"

namespace ingot::kernels::sampling {

// In a round, each thread takes a segment. A thread's rounds are the bits of a word.
constexpr u32 kMostRounds = 32;
constexpr u32 kRoundTokens = INGOT_THREADS * kSegment;
constexpr u32 kShortlistCapacity = 2048;

// Top-k and min-p are 0 if they are not in use.
struct Filters {
  float temperature;
  u32 top_k;
  float top_p;
  float min_p;
  bool joint;
  bool min_p_first;  // never without min-p

  __forceinline__ bool any() const { return top_k != 0 || top_p < 1 || min_p > 0; }
  __forceinline__ bool only_top_p() const { return top_k == 0 && min_p == 0; }
  __forceinline__ bool shares_whole_row() const { return top_p < 1 && !min_p_first && (top_k == 0 || joint); }
};

// It takes the place of the windows. A word of padding in 32 spreads a thread's run of segments over the
// banks.
struct Summaries {
  float maxima[kMostRounds * INGOT_THREADS / 32 * 33];
  float sums[kMostRounds * INGOT_THREADS / 32 * 33];  // with the segment's maximum weighing 1
  alignas(8) Candidate shortlist[kShortlistCapacity];
  u32 shortlisted;
  u32 lowest_weight;
  EditedRow row;
  Filters filters;
  Stream stream;
  Share shares[kWarps];  // of the mass before any filter
  i32 accepted[kMostDrafts];
  Candidate top[kMostTop];
};
static_assert(sizeof(Summaries) <= sizeof(Shared::windows));

__forceinline__ Summaries& summaries() { return reinterpret_cast<Summaries&>(shared().windows); }

__forceinline__ Share& own_share() { return summaries().shares[threadIdx.x / 32]; }

// Top-p's mass if that is a share of the whole row, or else 0.
__forceinline__ u64 nucleus_of_whole_row() {
  const Filters& filters = summaries().filters;
  return filters.shares_whole_row() ? nucleus_mass(filters.top_p, own_share().total) : 0;
}

}  // namespace ingot::kernels::sampling
