// What a block of a step keeps in shared memory about its row. The settings are there to spare registers.
#pragma once

#include "kernels/sampling/edits.cuh"

namespace ingot::kernels::sampling {

// In a round, each thread takes a segment, for which it needs 10 bytes of the windows.
constexpr u32 kMostRounds = kWindowSteps * sizeof(float4) / 10;
constexpr u32 kMostSegments = kMostRounds * INGOT_THREADS;
constexpr u32 kRoundTokens = INGOT_THREADS * kSegment;
constexpr u32 kShortlistCapacity = kMostSegments / 2;
constexpr u32 kCutBins = 256;

// Top-k and min-p are 0 if they are not in use.
struct Filters {
  float factor;  // of the weights
  u32 top_k;
  float top_p;
  float min_p;
  bool joint;
  bool min_p_first;  // never without min-p
  bool greedy;
  bool processed;   // log-probabilities are wanted, of what the filters keep
  bool tempered;    // the temperature is neither 0 nor 1

  __forceinline__ bool any() const { return top_k != 0 || top_p < 1 || min_p > 0; }
  __forceinline__ bool only_top_p() const { return top_k == 0 && min_p == 0; }
  __forceinline__ bool proposes() const { return top_k == 0 && (min_p == 0 || top_p >= 1); }
  __forceinline__ bool shares_whole_row() const { return top_p < 1 && !min_p_first && (top_k == 0 || joint); }
};

struct Place {
  u32 request;
  u32 row;
  u32 depth;  // the number of drafts accepted before it
};

// An empty one is all zeros.
struct alignas(16) Bin {
  u64 weight;
  u32 inverse_of_least;  // of its keys
  u32 greatest;
};

// The keys among which a cut-off is, and the weight that it is to have at or above it.
struct Bracket {
  u64 target;
  u64 above;
  u64 inside;
  u32 low;
  u32 high;
};

// It takes the place of the windows and the histogram of Shared.
struct Summaries {
  float maxima[kMostSegments];
  union {
    float sums[kMostSegments];  // with the segment's maximum weighing 1
    alignas(8) Candidate shortlist[kShortlistCapacity];
  };
  union {
    u16 queues[kMostSegments / 32][32];  // of segments to load again, one for each lane
    alignas(16) u64 orders[kListCapacity];
  };
  Bin bins[2][kCutBins];
  u8 of_team[sizeof(Shared) - sizeof(Shared::windows) - sizeof(Shared::histogram)];

  u32 queued[32];
  u32 turn;  // of the bins
  u32 stamps[48];//STAMP
  u32 exchanges[kWarps];
  u32 rounds;
  u32 shortlisted;
  float listed_from;  // NaN if there is no shortlist
  u32 sorted;         // how many of the row's greatest tokens are in sorted_tokens()
  Bracket bracket;
  Place place;
  i32 draft;  // the token to test against its probabilities, or negative
  bool verifying;  // the request's drafts have probabilities
  Cause faults[3];
  EditedRow row;
  Filters filters;
  Stream stream;
  Share shares[kWarps];  // of the mass that proposals come from
  u64 totals[kWarps];
  i32 accepted[kMostDrafts];
};
static_assert(kWindowSteps % 5 == 0 && sizeof(Summaries::bins) == sizeof(Shared::histogram));

__forceinline__ Summaries& summaries() { return shared_memory<Summaries>(); }

// Not threadIdx.x, or all that follows from it would be kept in registers from the kernel's start.
__forceinline__ u32 thread_index() {
  u32 index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

__forceinline__ Candidate* sorted_tokens() { return shared().candidates; }

#ifdef STAMPS//STAMP
#define STAMP(id) if (threadIdx.x == 0) { u32 c; asm volatile("mov.u32 %0, %%clock;" : "=r"(c)::"memory"); auto& t = summaries().stamps; const u32 n = id == 0 ? 1 : min(t[0] + 1, 47U); t[0] = n; t[n] = c << 8 | id; }
#else//STAMP
#define STAMP(id)
#endif//STAMP
// Each pass leaves these as it found them.
__forceinline__ void clear_counters() {
  Summaries& s = summaries();
  if (threadIdx.x < kCutBins) s.bins[0][threadIdx.x] = {};
  if (threadIdx.x < 32) s.queued[threadIdx.x] = 0;
  if (threadIdx.x < kWarps) s.exchanges[threadIdx.x] = 0;
  if (threadIdx.x == 0) s.turn = 0;
}

// One copy of the code serves every exchange. Code that runs once waits for its fetch from memory.
__noinline__ Share exchange(u64 value, bool sums) {
  u32& exchanges = summaries().exchanges[threadIdx.x / 32];
  const u32 before = exchanges;
  __syncwarp();
  if (lane_index() == 0) exchanges = before + 1;
  Team team(before);
  return sums ? team.sum(value, {}) : Share{0, 0, team.greatest(value)};
}
__forceinline__ Share team_sum(u64 value) { return exchange(value, true); }
__forceinline__ u64 team_greatest(u64 value) { return exchange(value, false).total; }

__forceinline__ Share& own_share() { return summaries().shares[thread_index() / 32]; }

// What log-probabilities are relative to. Each warp has a copy, which spares a barrier.
__forceinline__ u64& row_mass() { return summaries().totals[thread_index() / 32]; }

// Top-p's mass if that is a share of the whole row, or else 0.
__forceinline__ u64 nucleus_of_whole_row() {
  const Filters& filters = summaries().filters;
  return filters.shares_whole_row() ? nucleus_mass(filters.top_p, row_mass()) : 0;
}

}  // namespace ingot::kernels::sampling
