// A row of which shared memory has only a summary. Each pass loads again just the segments whose maxima
// matter to it.
#pragma once

#include "kernels/sampling/reader.cuh"

namespace ingot::kernels::sampling {

// Every thread of the cluster makes the same calls, with a barrier between two passes.

// A model's likeliest tokens have low ids, and so crowd into the first block. This deals the threads' peaks
// round the cluster, so that each group gets some from every block.
__forceinline__ u64 dealt(u64 peak, u32 turn) {
  constexpr u32 kSlice = INGOT_THREADS / kBlocks;
  Summaries& s = summaries();
  const u32 thread = threadIdx.x;
  const u64 next = __shfl_xor_sync(kAllLanes, peak, 1);
  if (thread % 2 == 0) {
    send_to_block(thread / kSlice,
                  reinterpret_cast<uint4*>(s.dealt + block_rank() * kSlice + thread % kSlice),
                  letter_of(peak, next), s.deal);
  }
  if (thread == 0) s.deal.arrive_expecting(sizeof(s.dealt));
  s.deal.wait(turn);
  return s.dealt[thread % kBlocks * kSlice + thread / kBlocks];
}

// The row's peak, from those of the threads. It leaves those of the groups in `peaks`: each has the key of
// the maximum, over the inverse of the first token, whose last bit is clear if a bad value was seen.
__forceinline__ Peak exchange_peaks(const Peak& own) {
  Summaries& s = summaries();
  [[maybe_unused]] const u32 turns = s.peak_turns;
  const bool deals = kBlocks > 1 && s.filters.sorts;
  u64 peak = u64{signed_key(own.maximum)} << 32 | ~(own.first | (own.any_bad ? 1 : 0));
  if (deals) peak = dealt(peak, turns / 2);
  if (ballot(peak % 2 == 0) != 0) peak &= ~u64{1};
#pragma unroll
  for (i32 distance = 1; distance < i32{kGroupLanes}; distance *= 2)
    peak = max(peak, __shfl_xor_sync(kAllLanes, peak, distance));
  const u32 group = (block_rank() * INGOT_THREADS + threadIdx.x) / kGroupLanes;
  if constexpr (kBlocks == 1) {
    if (threadIdx.x % kGroupLanes == 0) s.peaks[group] = peak;
    __syncthreads();
  } else {
    const u64 next = __shfl_xor_sync(kAllLanes, peak, kGroupLanes);
    if (threadIdx.x % (2 * kGroupLanes) < kBlocks) {
      send_to_block(threadIdx.x % kGroupLanes, reinterpret_cast<uint4*>(s.peaks + group),
                    letter_of(peak, next), s.peaks_delivery);
    }
    if (threadIdx.x == 0) s.peaks_delivery.arrive_expecting(sizeof(s.peaks));
    __syncthreads();
    if (threadIdx.x == 0) s.peak_turns = turns ^ (deals ? 3 : 1);
    s.peaks_delivery.wait(turns % 2);
  }
  u32 sound = 1;
#pragma unroll
  for (u32 i = 0; i < kGroups; i += 32) {
    peak = max(peak, s.peaks[i + lane_index()]);
    sound &= s.peaks[i + lane_index()];
  }
  peak = warp_greatest(peak);
  return {from_signed_key(peak >> 32), ~static_cast<u32>(peak | 1), ballot(sound == 0) != 0};
}

// Reads summaries().row. A factor of 0 leaves out the sums.
__noinline__ Peak read_row(float factor) {
  if (threadIdx.x == 0) summaries().listed_from = not_a_number(), summaries().sorted = 0;
  // No block may send to one that has yet to start, or to finish with the last row's peaks.
  if constexpr (kBlocks > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
  const Peak own = read_own_segments(factor);
  if constexpr (kBlocks > 1) asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
  return exchange_peaks(own);
}

INGOT_SELDOM float edited_value_of(u32 token) { return segment_from(token & ~(kSegment - 1)).at(token); }

// The whole warp calls this, for tokens of one segment.
__forceinline__ float value_of(u32 token) {
  const EditedRow& row = summaries().row;
  if (row.edited) return edited_value_of(token);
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
#pragma unroll 2
  for (u32 first = begin, bit = 1; first < end; first += 4 * INGOT_THREADS, bit *= 2) {
    const float4 maxima = four(first);
    if (fmaxf(fmaxf(maxima.x, maxima.y), fmaxf(maxima.z, maxima.w)) >= least) wanted |= bit;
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
INGOT_SELDOM u32 queue_segments(float least) {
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

}  // namespace ingot::kernels::sampling
