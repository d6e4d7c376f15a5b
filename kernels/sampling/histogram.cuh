// One round of a cluster's histogram, whose bins run from the greatest keys down. A bin has a word for each
// lane, so that the time does not depend on how many tokens share it. What overflows a word is counted in the
// mailbox.
#pragma once

#include "kernels/sampling/weights.cuh"

namespace ingot::kernels::sampling {

// The running weight, which starts at `above`, is to reach `weight`; or if that is 0, the nucleus of `top_p`.
struct Goal {
  u64 above;
  u64 weight;
  float top_p;
};

// Leaves its result in shared memory. Not inlined, since every kind of round ends with it.
__noinline__ void find_crossing(u64* mailbox, u32 scale, Goal goal) {
  struct alignas(16) TwoBins {
    u64 first;
    u64 second;
  };
  Shared& s = shared();
  __syncthreads();
  if (threadIdx.x < 4 * kBins) {
    const uint4* eight = reinterpret_cast<const uint4*>(s.histogram) + threadIdx.x * 2;
    const auto add = [](const uint4& words) { return u64{words.x} + words.y + words.z + words.w; };
    u64 sum = add(eight[0]) + add(eight[1]);
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    sum += __shfl_xor_sync(kAllLanes, sum, 2);
    // A bin past the last key is empty, and its scale means nothing.
    if (threadIdx.x % 4 == 0) mailbox[threadIdx.x / 4] = (sum + mailbox[threadIdx.x / 4]) << scale % 32;
  }
  sync_cluster_shared();
  if (warp_index() == 0) {
    TwoBins bins{};
#pragma unroll
    for (u32 rank = 0; rank < kBlocks; ++rank) {
      const TwoBins part = in_block(rank, reinterpret_cast<const TwoBins*>(mailbox)[lane_index()]);
      bins = {bins.first + part.first, bins.second + part.second};
    }
    const u64 through = goal.above + inclusive_sum(bins.first + bins.second);
    const u64 total = from_lane(through, 31);
    const u64 target = goal.weight == 0      ? nucleus_mass(goal.top_p, total)
                       : goal.weight < total ? goal.weight
                                             : total;
    if (lane_index() == first_lane(through >= target)) {
      const u64 between = through - bins.second;
      s.crossing = between >= target ? Crossing{target, between - bins.first, bins.first, 2 * lane_index()}
                                     : Crossing{target, between, bins.second, 2 * lane_index() + 1};
    }
  }
  __syncthreads();
}

class Histogram {
 public:
  __forceinline__ explicit Histogram(Team& team)
      : mailbox_(team.next_mailbox()), column_(shared_address(&shared().histogram[0][lane_index()])) {
    __syncthreads();
#pragma unroll 1
    for (u32 i = threadIdx.x; i < kBins * 8; i += INGOT_THREADS)
      reinterpret_cast<uint4*>(shared().histogram)[i] = {};
    if (threadIdx.x < kBins) mailbox_[threadIdx.x] = 0;
    __syncthreads();
  }

  struct Addition {
    u32 bin;
    u32 units;
    u32 before;
  };

  __forceinline__ Addition add(u32 bin, u32 units) const {
    return {bin, units, add_at<kBinBytes>(column_, bin, units)};
  }
  __forceinline__ Addition add_from_bottom(u32 height, u32 units) const {
    return {kBins - 1 - height, units, add_at<-kBinBytes>(column_ + (kBins - 1) * kBinBytes, height, units)};
  }

  // A word can overflow only if its top bit was set, which is rare enough to test for several at once.
  template <u32 kCount>
  __forceinline__ void carry(const Addition (&additions)[kCount]) const {
    u32 any = 0;
#pragma unroll
    for (const Addition& each : additions) any |= each.before;
    if (any >> 31 == 0) return;
#pragma unroll
    for (const Addition& each : additions) {
      if (each.before > ~each.units) atomicAdd(reinterpret_cast<u32*>(mailbox_ + each.bin) + 1, 1U);
    }
  }

  // A bin's units weigh 1 << scale_of(bin). If all bins together fall short, the target becomes their weight.
  __forceinline__ Crossing cross(const Goal& goal, auto scale_of) const {
    find_crossing(mailbox_, scale_of(threadIdx.x / 4), goal);
    return shared().crossing;
  }

  // Adds this block's part of the bins above the crossing to what it holds above the bracket.
  __forceinline__ void note_mass_above(const Crossing& crossing, bool first_round) const {
    if (warp_index() != 0) return;
    const auto part = [&](u32 bin) { return bin < crossing.bin ? mailbox_[bin] : 0; };
    const u64 above = warp_sum(part(lane_index()) + part(lane_index() + 32));
    if (threadIdx.x == 0) shared().mass_above = (first_round ? 0 : shared().mass_above) + above;
  }

 private:
  static constexpr i32 kBinBytes = sizeof(Shared::histogram[0]);

  // The compiler would take three instructions over the address.
  template <i32 kStride>
  static __forceinline__ u32 add_at(u32 first, u32 index, u32 units) {
    u32 before;
    asm volatile("{ .reg .u32 word; mad.lo.s32 word, %1, %2, %3; atom.shared.add.u32 %0, [word], %4; }"
                 : "=r"(before)
                 : "r"(index), "n"(kStride), "r"(first), "r"(units));
    return before;
  }

  u64* mailbox_;
  u32 column_;
};

}  // namespace ingot::kernels::sampling
