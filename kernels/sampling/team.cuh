// The cluster that shares a row: its shared memory, and its sums and maxima.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/common/warp.cuh"

namespace ingot::kernels::sampling {

constexpr u32 kBlocks = INGOT_CLUSTER;
constexpr u32 kWarps = INGOT_THREADS / 32;
constexpr u32 kWindowSteps = WINDOW_STEPS;  // a step is four tokens for each lane of a warp
constexpr u32 kBins = 64;
constexpr u32 kListCapacity = 224;  // what three blocks to an SM leave room for
constexpr u32 kRankingsPerList = 3;
static_assert(kWindowSteps <= 32 && INGOT_THREADS >= 4 * kBins);

struct Candidate {
  float value;
  u32 token;
};

template <class Weight>
struct alignas(2 * sizeof(Weight)) ListEntry {
  Weight weight;
  u32 key;
};

// The bin in which a running weight, from the top, reaches its target.
struct Crossing {
  u64 target;
  u64 above;
  u64 inside;
  u32 bin;
};

struct Ranking {
  ListEntry<u64> entries[kListCapacity];
  u32 kept_units[kBlocks];
  u32 lowest_kept;
};

struct Shared {
  float4 windows[kWarps][kWindowSteps * 32];
  union {
    alignas(16) u32 histogram[kBins][32];
    Ranking ranking;
  };
  // Peers read these four.
  alignas(16) u64 mailboxes[2][kBins];
  alignas(8) Candidate candidates[kListCapacity];
  u64 mass_above;  // of this block's tokens above top-p's bracket
  u32 candidate_count;

  u32 list_sizes[kRankingsPerList];
  u64 random;
  u64 of_warp[kWarps];
  Crossing crossing;
};

__forceinline__ Shared& shared() { return shared_memory<Shared>(); }
__forceinline__ u32 block_rank() { return blockIdx.x % kBlocks; }

__forceinline__ bool leads_team() { return block_rank() == 0 && threadIdx.x == 0; }

// Three 32-bit reductions are quicker than five rounds of shuffles.
__forceinline__ u64 warp_sum(u64 value) {
  constexpr u32 kPiece = (1U << 22) - 1;
  const u64 low = __reduce_add_sync(kAllLanes, static_cast<u32>(value) & kPiece);
  const u64 middle = __reduce_add_sync(kAllLanes, static_cast<u32>(value >> 22) & kPiece);
  const u64 high = __reduce_add_sync(kAllLanes, static_cast<u32>(value >> 44));
  return low + (middle << 22) + (high << 44);
}

__forceinline__ u64 warp_greatest(u64 value) {
  const u32 high = __reduce_max_sync(kAllLanes, static_cast<u32>(value >> 32));
  return u64{high} << 32 | __reduce_max_sync(kAllLanes, value >> 32 == high ? static_cast<u32>(value) : 0);
}

// A warp's or a block's part of a sum over the row.
struct Share {
  u64 before;
  u64 own;
  u64 total;

  // Counts from the start of this part. In a later part it wraps round, and so is too great as well.
  __forceinline__ u64 point(u64 random) const { return __umul64hi(random, total) - before; }
  __forceinline__ bool holds(u64 random) const { return point(random) < own; }
};

// Lane i has the sum of block i, or 0.
__forceinline__ Share share_of_block(u64 of_block) {
  return {warp_sum(lane_index() < block_rank() ? of_block : 0), from_lane(of_block, block_rank()),
          warp_sum(of_block)};
}

// Every thread of the cluster makes the same calls.
class Team {
 public:
  // Mailboxes alternate, so one barrier an exchange is enough: no peer still reads the one before last.
  __forceinline__ u64* next_mailbox() { return shared().mailboxes[++exchanges_ % 2]; }

  // If the block's share is known, it has a total, and then no other block takes part.
  __forceinline__ Share sum(u64 value, Share block) {
    const u64 own = warp_sum(value);
    const u64 of_warp = across_warps(own);
    if (block.total == 0) block = share_of_block(across_blocks(warp_sum(of_warp)));
    return {block.before + warp_sum(lane_index() < warp_index() ? of_warp : 0), own, block.total};
  }

  // Of each word by itself.
  __forceinline__ uint2 maxima(uint2 words) {
    const u64 packed =
        warp_maxima(across_blocks(warp_maxima(across_warps(warp_maxima(u64{words.y} << 32 | words.x)))));
    return {static_cast<u32>(packed), static_cast<u32>(packed >> 32)};
  }

  __forceinline__ u64 greatest(u64 value) {
    return warp_greatest(across_blocks(warp_greatest(across_warps(warp_greatest(value)))));
  }

  // Once this warp has used the last of what it read from peers. They may then leave without waiting for it.
  __forceinline__ void release_peers() {
    if (!released_) asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
    released_ = true;
  }

  // A block's shared memory must outlive its peers' reads, and the next row must wait for its own.
  __forceinline__ void finish_row() {
    release_peers();
    asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
    __syncthreads();
    released_ = false;
  }

 private:
  static __forceinline__ u64 warp_maxima(u64 packed) {
    return u64{__reduce_max_sync(kAllLanes, static_cast<u32>(packed >> 32))} << 32 |
           __reduce_max_sync(kAllLanes, static_cast<u32>(packed));
  }

  // Lane i gets the value of warp or block i, or 0 if there is none.
  static __forceinline__ u64 across_warps(u64 value) {
    if (lane_index() == 0) shared().of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return lane_index() < kWarps ? shared().of_warp[lane_index()] : 0;
  }

  __forceinline__ u64 across_blocks(u64 value) {
    u64& mail = *next_mailbox();
    if (threadIdx.x == 0) mail = value;
    sync_cluster_shared();
    return lane_index() < kBlocks ? in_block(lane_index(), mail) : 0;
  }

  u32 exchanges_ = 0;
  bool released_ = false;
};

}  // namespace ingot::kernels::sampling
