// A row of which shared memory has only a summary. Each pass loads again just the segments whose maxima
// matter to it.
#pragma once

#include "kernels/sampling/reader.cuh"

namespace ingot::kernels::sampling {

// Every thread of the cluster makes the same calls, with a barrier between two passes.

// Reads summaries().row. A factor of 0 leaves out the sums.
__noinline__ Peak read_row(float factor) {
  if (threadIdx.x == 0) summaries().listed_from = not_a_number(), summaries().sorted = 0;
  // No block may send to one that has yet to start.
  if constexpr (kBlocks > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  const Peak own = read_own_segments(factor);
  if constexpr (kBlocks > 1) asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  // Only a bad row takes a second exchange.
  const u64 packed = u64{signed_key(own.maximum)} << 32 | ~own.first;
#pragma unroll 1
  for (bool any_bad = false;; any_bad = true) {
    const u64 found = team_greatest(own.any_bad && !any_bad ? ~u64{0} : packed);
    if (found != ~u64{0}) return {from_signed_key(found >> 32), ~static_cast<u32>(found), any_bad};
  }
}

// The whole warp calls this, for tokens of one segment.
__forceinline__ float value_of(u32 token) {
  const EditedRow& row = summaries().row;
  if (row.edited) return segment_from(token & ~(kSegment - 1)).at(token);
  return token < row.vocabulary ? load_element(row.logits.row, row.type, token) : minus_infinity();
}

// Calls visit(first segment, maxima) for this thread's fours of segments from a round on, if any of the four
// reaches `least`.
__forceinline__ void for_fours(u32 round, float least, auto visit) {
  const Summaries& s = summaries();
  const auto four = [&](u32 first) { return *reinterpret_cast<const float4*>(s.maxima + first); };
  const u32 begin = round * INGOT_THREADS + threadIdx.x * 4;
  const u32 end = s.rounds * INGOT_THREADS;
  u32 wanted = 0;
#pragma unroll
  for (u32 i = 0; i < ceil_div(kMostRounds, 4U); ++i) {
    const u32 first = begin + i * 4 * INGOT_THREADS;
    if (i % 2 == 0 && i != 0 && first >= end) break;
    const float4 maxima = four(min(first, end - 4));
    if (first < end && fmaxf(fmaxf(maxima.x, maxima.y), fmaxf(maxima.z, maxima.w)) >= least)
      wanted |= 1U << i;
  }
#pragma unroll 1
  for (; wanted != 0; wanted &= wanted - 1) {
    const u32 first = begin + (__ffs(wanted) - 1) * 4 * INGOT_THREADS;
    visit(first, four(first));
  }
  __syncwarp();
}

// Queues the block's segments whose maxima reach `least`, and returns the length of this lane's queue. The
// warps then share the work evenly, and segment s is in lane s % 32, as TokenList needs.
__noinline__ u32 queue_segments(float least) {
  Summaries& s = summaries();
  const u32 bytes = bytes_of(s.row.type);
  const u8* start = s.row.logits.row + first_token(0, s.rounds) * bytes;
  for_fours(0, least, [&](u32 first, const float4& maxima) {
    u32 wanted = (maxima.x >= least ? 1 : 0) | (maxima.y >= least ? 2 : 0) | (maxima.z >= least ? 4 : 0) |
                 (maxima.w >= least ? 8 : 0);
#pragma unroll 1
    for (; wanted != 0; wanted &= wanted - 1) {
      const u32 segment = first + __ffs(wanted) - 1;
      prefetch_to_l2(start + segment * kSegment * bytes);
      s.queues[atomicAdd(&s.queued[segment % 32], 1U)][segment % 32] = segment;
    }
  });
  __syncthreads();
  return s.queued[lane_index()];
}

// Calls visit(segment, first token) for the segments whose maxima reach `least`, which is finite. Lanes that
// have run out get -inf.
__forceinline__ void for_segments(float least, auto visit) {
  Summaries& s = summaries();
  const u32 length = queue_segments(least);
#pragma unroll 1
  for (u32 place = threadIdx.x / 32; ballot(place < length) != 0; place += kWarps) {
    const u32 first = place < length ? first_token(s.queues[place][lane_index()], s.rounds) : kNowhere;
    visit(segment_from(first), first);
  }
  __syncthreads();
  if (threadIdx.x < 32) s.queued[threadIdx.x] = 0;
}

// Keeps the block's tokens that reach the floor in shared memory, if they fit. The sums are lost.
__noinline__ void shortlist(float floor) {
  Summaries& s = summaries();
  if (threadIdx.x == 0) s.shortlisted = 0;
  for_segments(floor, [&](const Segment& segment, u32 first) INGOT_INLINED {
    const u32 bits = segment.where([&](float value) { return value >= floor; });
    u32 place = bits != 0 ? atomicAdd(&s.shortlisted, static_cast<u32>(__popc(bits))) : 0;
    segment.for_tokens(place + __popc(bits) <= kShortlistCapacity ? bits : 0, [&](float value, u32 index) {
      s.shortlist[place++] = {value, first + index};
    });
  });
  if (threadIdx.x == 0) s.listed_from = s.shortlisted <= kShortlistCapacity ? floor : not_a_number();
  __syncthreads();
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
  if (total > kListCapacity) return;
  const bool has_one = threadIdx.x < total;
  const Candidate own =
      has_one ? of_block(owner, s.shortlist[threadIdx.x - before]) : Candidate{minus_infinity(), 0};
  const u64 order = order_of(own);
  if (threadIdx.x < kListCapacity) s.orders[threadIdx.x] = order;
  if (threadIdx.x == 0) s.sorted = total;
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

// Calls visit(candidate) for the tokens from `least` to `most`.
__forceinline__ void for_tokens(float least, float most, auto visit) {
  const Summaries& s = summaries();
  const auto wanted = [&](float value) { return value >= least && value <= most; };
  if (least >= s.listed_from) [[likely]] {
#pragma unroll 1
    for (u32 i = threadIdx.x, end = s.shortlisted; i < end; i += INGOT_THREADS) {
      const Candidate token = s.shortlist[i];
      if (wanted(token.value)) visit(token);
    }
    return;
  }
  for_segments(least, [&](const Segment& segment, u32 first) INGOT_INLINED {
    segment.for_tokens(segment.where(wanted), [&](float value, u32 index) INGOT_INLINED {
      visit(Candidate{value, first + index});
    });
  });
}

}  // namespace ingot::kernels::sampling
