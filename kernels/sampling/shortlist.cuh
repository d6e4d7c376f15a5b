// The tokens of a summarised row that reach a floor, kept in shared memory and, if they are few, sorted.
#pragma once

#include "kernels/sampling/summary.cuh"

namespace ingot::kernels::sampling {

__forceinline__ void close_shortlist(float floor) {
  Summaries& s = summaries();
  if (threadIdx.x == 0) s.listed_from = s.shortlisted <= kShortlistCapacity ? floor : not_a_number();
  __syncthreads();
}

// Keeps the block's tokens that reach the floor in shared memory, if they fit. The sums are lost.
INGOT_SELDOM void shortlist(float floor) {
  Summaries& s = summaries();
  if (threadIdx.x == 0) s.shortlisted = 0;
  for_segments(floor, [&](const Segment& segment, u32 first) INGOT_INLINED {
    const u32 bits = segment.where([&](float value) { return value >= floor; });
    u32 place = bits != 0 ? atomicAdd(&s.shortlisted, static_cast<u32>(__popc(bits))) : 0;
    segment.for_tokens(place + __popc(bits) <= kShortlistCapacity ? bits : 0, [&](float value, u32 index) {
      s.shortlist[place++] = {value, first + index};
    });
  });
  close_shortlist(floor);
}

// Shortlists those of four tokens that reach the floor. The row has no edits.
__forceinline__ void shortlist_quad(u32 first, float floor) {
  Summaries& s = summaries();
  const EditedRow& row = s.row;
  float values[4];
  const auto load = [&](auto element) {
#pragma unroll
    for (u32 i = 0; i < 4; ++i) values[i] = element(min(first + i, row.vocabulary - 1));
  };
  // With one branch for all, the loads overlap.
  if (row.type == Element::fp32) {
    load([&](u32 token) { return reinterpret_cast<const float*>(row.logits.row)[token]; });
  } else {
    load([&](u32 token) { return widen(row.type, reinterpret_cast<const u16*>(row.logits.row)[token]); });
  }
  u32 bits = 0;
#pragma unroll
  for (u32 i = 0; i < 4; ++i) bits |= values[i] >= floor && first + i < row.vocabulary ? 1U << i : 0;
  if (bits == 0) return;
  u32 place = atomicAdd(&s.shortlisted, static_cast<u32>(__popc(bits)));
  if (place + __popc(bits) > kShortlistCapacity) return;
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    if ((bits >> i & 1) != 0) s.shortlist[place++] = {values[i], first + i};
  }
}

// As shortlist(), in less code, for a few tokens of a row with no edits.
__forceinline__ void shortlist_few(float floor) {
  Summaries& s = summaries();
  const u32 rounds = s.rounds;
  if (threadIdx.x == 0) s.shortlisted = 0;
#pragma unroll kBlocks == 1 ? 4 : 1
  for (u32 round = 0; round < rounds; ++round) {
    if (s.maxima[own_segment(round)] >= floor) s.queue[atomicAdd(&s.queued[0], 1U)] = own_segment(round);
  }
  __syncthreads();
#pragma unroll 1
  for (u32 at = threadIdx.x * 4, end = s.queued[0] * kSegment; at < end; at += 4 * INGOT_THREADS)
    shortlist_quad(first_token(s.queue[at / kSegment], rounds) + at % kSegment, floor);
  __syncthreads();
  if (threadIdx.x == 0) s.queued[0] = 0;
  close_shortlist(floor);
}

// Orders tokens by value, and among equals from the lowest token.
__forceinline__ u64 order_of(const Candidate& token) {
  return u64{signed_key(token.value)} << 32 | ~token.token;
}
__forceinline__ Candidate with_order(u64 order) {
  return {from_signed_key(order >> 32), ~static_cast<u32>(order)};
}

// If the cluster's shortlists fit, each block gets all their tokens in sorted_tokens, followed by -inf. It
// then finds cut-offs with no exchange. The shortlists must stay until the next one.
__noinline__ void sort_shortlists() {
  Summaries& s = summaries();
  if constexpr (kBlocks > 1) sync_blocks();
  u32 total = 0;
  u32 owner = 0;
  u32 before = 0;
#pragma unroll
  for (u32 rank = 0; rank < kBlocks; ++rank) {
    if (threadIdx.x >= total) owner = rank, before = total;
    total += of_block(rank, s.shortlisted);
  }
  if (threadIdx.x == 0) s.sorted = total <= kListCapacity ? total : 0;
  if (total > kListCapacity) return __syncthreads();
  const bool has_one = threadIdx.x < total;
  const Candidate own =
      has_one ? of_block(owner, s.shortlist[threadIdx.x - before]) : Candidate{minus_infinity(), 0};
  const u64 order = order_of(own);
  if (threadIdx.x < kListCapacity) s.orders[threadIdx.x] = order;
  __syncthreads();
  u32 place = has_one ? 0 : threadIdx.x;
#pragma unroll 1
  for (u32 begin = 0; has_one && begin < total; begin += 16) {
#pragma unroll
    for (u32 i = 0; i < 16; ++i) place += s.orders[begin + i] > order ? 1 : 0;
  }
  if (place < kListCapacity) summaries().sorted_tokens[place] = own;
  __syncthreads();
}
static_assert(kListCapacity % 16 == 0 && kListCapacity <= kCutBins);

// The greatest tokens are no less than as many of the groups' maxima. Each warp bisects for such a floor.
__forceinline__ float floor_of_few(u32 count, float maximum) {
  constexpr float kReach = 1024;
  constexpr u32 kMostSteps = 18;
  float maxima[kGroups / 32];
  u32 least = ~0U;
#pragma unroll
  for (u32 i = 0; i < kGroups / 32; ++i) {
    const u32 key = summaries().peaks[i * 32 + lane_index()] >> 32;
    maxima[i] = from_signed_key(key);
    least = min(least, key);
  }
  float floor = fmaxf(from_signed_key(__reduce_min_sync(kAllLanes, least)), kLowestLive);
  float low = fmaxf(floor, maximum - kReach);
  float high = maximum;
#pragma unroll 1
  for (u32 step = 0; step < kMostSteps; ++step) {
    const float middle = low / 2 + high / 2;
    u32 reaching = 0;
#pragma unroll
    for (const float each : maxima) reaching += each >= middle ? 1 : 0;
    reaching = __reduce_add_sync(kAllLanes, reaching);
    if (reaching < count) {
      high = middle;
    } else {
      floor = low = middle;
      if (reaching <= count + 12) break;
    }
  }
  return floor;
}

// Shortlists and sorts at least the `count` greatest tokens, which are few, and returns their floor.
__noinline__ float sort_greatest(u32 count, float maximum) {
  const float floor = floor_of_few(count, maximum);
  summaries().row.edited ? shortlist(floor) : shortlist_few(floor);
  sort_shortlists();
  return floor;
}

__forceinline__ bool is_shortlisted(float least) { return least >= summaries().listed_from; }

__forceinline__ void for_shortlisted(auto visit) {
#pragma unroll 1
  for (u32 i = threadIdx.x, end = summaries().shortlisted; i < end; i += INGOT_THREADS)
    visit(Candidate{summaries().shortlist[i]});
}

// Calls visit(candidate) for the tokens from `least` to `most`.
__forceinline__ void for_tokens(float least, float most, auto visit) {
  const auto wanted = [&](float value) { return value >= least && value <= most; };
  if (is_shortlisted(least)) [[likely]] {
    return for_shortlisted([&](const Candidate& token) INGOT_INLINED {
      if (wanted(token.value)) visit(token);
    });
  }
  for_segments(least, [&](const Segment& segment, u32 first) INGOT_INLINED {
    segment.for_tokens(segment.where(wanted), [&](float value, u32 index) INGOT_INLINED {
      visit(Candidate{value, first + index});
    });
  });
}

}  // namespace ingot::kernels::sampling
