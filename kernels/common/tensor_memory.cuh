// What the epilogues of Blackwell's programs share.
#pragma once

#include "kernels/common/ring.cuh"
#include "kernels/common/tcgen05.cuh"

namespace ingot::kernels {

// On every target. Rubin has tcgen05::kMostColumns.
constexpr u32 kTensorColumns = 512;

// The payload of a ring whose data are in tensor memory.
struct InTensorMemory {};

template <class Accumulators>
__forceinline__ void await_result(const Cursor<Accumulators>& accumulator) {
  accumulator.wait_full();
  tcgen05::fence_after_sync();
}

// One arrival for a whole warp, once it is done with some of TMEM. In a pair, the leader's barrier counts the
// warps of both blocks.
template <u32 kGroup>
__forceinline__ void hand_over(Mbarrier& barrier) {
  tcgen05::fence_before_sync();
  __syncwarp();
  if (lane_index() != 0) return;
  if constexpr (kGroup == 1) {
    barrier.arrive();
  } else {
    barrier.arrive_in_block(0);
  }
}

template <u32 kGroup = 1, class Accumulators>
__forceinline__ void hand_back(Cursor<Accumulators>& accumulator) {
  hand_over<kGroup>(accumulator.slot().empty);
  accumulator.advance();
}

// One warp's 32 rows of kPieces times 16 bytes, swizzled so that neither direction has bank conflicts.
template <u32 kPieces>
struct SwizzledRows {
  uint4 pieces[32][kPieces];

  __forceinline__ uint4& piece(u32 row, u32 index) {
    return pieces[row][index ^ row * kPieces / 8 % kPieces];
  }
};

}  // namespace ingot::kernels
