// What a block of a step keeps in shared memory about its row. The settings are there to spare registers.
#pragma once

#include "kernels/sampling/edits.cuh"

namespace ingot::kernels::sampling {

// In a round, each thread takes a segment.
constexpr u32 kMostRounds = (SEGMENTS + INGOT_THREADS - 1) / INGOT_THREADS;
constexpr u32 kMostSegments = kMostRounds * INGOT_THREADS;
constexpr u32 kRoundTokens = INGOT_THREADS * kSegment;
constexpr u32 kShortlistCapacity = kMostSegments / 2;
constexpr u32 kCutBins = 256;
// The cluster's threads form 256 or more groups, and every block learns the peak of each.
constexpr u32 kGroupLanes = INGOT_THREADS / 256 * kBlocks;
constexpr u32 kGroups = kBlocks * INGOT_THREADS / kGroupLanes;
static_assert(16 % kGroupLanes == 0);

// About so many of the greatest tokens leave room in sorted_tokens for the others that reach their floor.
constexpr u32 kFew = kListCapacity / 2;

// Top-k and min-p are 0 if they are not in use.
struct Filters {
  float factor;  // of the weights
  u32 top_k;
  float top_p;
  float min_p;
  bool joint;
  bool min_p_first;  // never without min-p
  bool greedy;
  bool processed;  // log-probabilities are wanted, of what the filters keep
  bool tempered;   // the temperature is neither 0 nor 1
  bool sorts;      // the greatest tokens may be wanted, so the groups' peaks should give a good floor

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

// The words of the bins are apart, which spreads the atomics over all the banks.
struct Histogram {
  u32 low_weights[kCutBins];
  u32 high_weights[kCutBins];
  u32 inverses_of_least[kCutBins];
  u32 greatest[kCutBins];

  __forceinline__ void clear(u32 bin) {
    low_weights[bin] = high_weights[bin] = inverses_of_least[bin] = greatest[bin] = 0;
  }
};

// The keys among which a cut-off is, and the weight that it is to have at or above it.
struct Bracket {
  u64 target;
  u64 above;
  u64 inside;
  u32 low;
  u32 high;
};

struct Summaries {
  alignas(16) float maxima[kMostSegments];
  union {
    alignas(16) float sums[kMostSegments];  // with the segment's maximum weighing 1
    alignas(8) Candidate shortlist[kShortlistCapacity];
  };
  union {
    u16 queues[kMostSegments / 32][32];  // of segments to load again, one for each lane
    u16 queue[kMostSegments];            // or one for all
    alignas(16) u64 orders[kListCapacity];
  };
  alignas(16) u64 peaks[kGroups];
  Mbarrier peaks_delivery;
  Mbarrier deal;
  Histogram histogram;
  union {
    Bin relayed[2][kBlocks > 1 ? kCutBins : 1];  // the two hops of a merge of histograms
    u64 dealt[kBlocks > 1 ? INGOT_THREADS : 1];
  };
  Mbarrier relays[2];
  Candidate sorted_tokens[kListCapacity];
  u64 weights_of_warps[kCutBins / 32];
  // Exchanges alternate between the two, so no peer still reads the one that is being written.
  uint4 mail[2][kBlocks * kWarps];
  Mbarrier deliveries[2];

  u32 queued[32];
  u32 turn;        // the parity of the relays
  u32 peak_turns;  // and a bit each, those of the peaks' delivery and of the deal
  u32 exchanges[kWarps];
  u32 rounds;
  u32 shortlisted;
  float listed_from;  // NaN if there is no shortlist
  u32 sorted;         // how many of the row's greatest tokens are in sorted_tokens
  Bracket bracket;
  Place place;
  i32 draft;       // the token to test against its probabilities, or negative
  bool verifying;  // the request's drafts have probabilities
  Cause faults[3];
  EditedRow row;
  Filters filters;
  Stream stream;
  Share shares[kWarps];  // of the mass that proposals come from
  u64 totals[kWarps];
  i32 accepted[kMostDrafts];
};

__forceinline__ Summaries& summaries() { return shared_memory<Summaries>(); }

// Not threadIdx.x, or all that follows from it would be kept in registers from the kernel's start.
__forceinline__ u32 thread_index() {
  u32 index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// Each pass leaves the counters as it found them.
__forceinline__ void set_up_block() {
  Summaries& s = summaries();
  if (threadIdx.x < kCutBins) s.histogram.clear(threadIdx.x);
  if (threadIdx.x < 32) s.queued[threadIdx.x] = 0;
  if (threadIdx.x < kWarps) s.exchanges[threadIdx.x] = 0;
  if (threadIdx.x != 0) return;
  s.turn = s.peak_turns = 0;
  s.deal.init(1);
  s.peaks_delivery.init(1);
  for (Mbarrier& delivery : s.deliveries) delivery.init(1);
  for (Mbarrier& relay : s.relays) relay.init(1);
  if constexpr (kBlocks > 1) fence_barrier_init();
}

template <class T>
__forceinline__ T of_block(u32 rank, const T& mine) {
  return kBlocks == 1 ? mine : in_block(rank, mine);
}

__forceinline__ void sync_blocks() { kBlocks == 1 ? __syncthreads() : sync_cluster_shared(); }

__noinline__ u64 running_sum(u64 value) { return inclusive_sum(value); }

__forceinline__ uint4 letter_of(u64 first, u64 second) {
  return {static_cast<u32>(first), static_cast<u32>(first >> 32), static_cast<u32>(second),
          static_cast<u32>(second >> 32)};
}

// Each warp sends its sum or maximum to every block, which is quicker than a barrier and a read. No block
// passes it before all have reached it. One copy serves all, since code that runs once waits for its fetch.
__noinline__ Share exchange(u64 value, bool sums) {
  Summaries& s = summaries();
  const u32 warp = block_rank() * kWarps + threadIdx.x / 32;
  const u32 count = s.exchanges[warp % kWarps];
  const u64 own = sums ? warp_sum(value) : warp_greatest(value);
  const uint4 letter = letter_of(own, 0);
  uint4* mail = s.mail[count % 2];
  Mbarrier& delivery = s.deliveries[count % 2];
  if constexpr (kBlocks == 1) {
    if (lane_index() == 0) mail[warp] = letter;
  } else {
    if (lane_index() < kBlocks) send_to_block(lane_index(), mail + warp, letter, delivery);
    if (threadIdx.x == 0) delivery.arrive_expecting(sizeof(s.mail[0]));
  }
  __syncthreads();
  if (lane_index() == 0) s.exchanges[warp % kWarps] = count + 1;
  if constexpr (kBlocks > 1) delivery.wait(count / 2 % 2);
  u64 before = 0;
  u64 total = 0;
#pragma unroll
  for (u32 begin = 0; begin < kBlocks * kWarps; begin += 32) {
    const u32 from = begin + lane_index();
    const u64 part = from < kBlocks * kWarps ? u64{mail[from].y} << 32 | mail[from].x : 0;
    before += from < warp ? part : 0;
    total = sums ? total + part : max(total, part);
  }
  __syncwarp();
  return sums ? Share{warp_sum(before), own, warp_sum(total)} : Share{0, 0, warp_greatest(total)};
}
__forceinline__ Share team_sum(u64 value) { return exchange(value, true); }
__forceinline__ u64 team_greatest(u64 value) { return exchange(value, false).total; }

__forceinline__ Share& own_share() { return summaries().shares[thread_index() / 32]; }

// What log-probabilities are relative to. Each warp has a copy, which spares a barrier.
__forceinline__ u64& row_mass() { return summaries().totals[thread_index() / 32]; }

// Top-p's mass if that is a share of the whole row, or else 0.
__noinline__ u64 nucleus_of_whole_row() {
  const Filters& filters = summaries().filters;
  return filters.shares_whole_row() ? nucleus_mass(filters.top_p, row_mass()) : 0;
}

}  // namespace ingot::kernels::sampling
