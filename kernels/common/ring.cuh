// A ring of slots in shared memory, through which some warps hand data to others.
#pragma once

#include "kernels/common/mbarrier.cuh"

namespace ingot::kernels {

template <class Data, u32 kCount, u32 kAlignment = 16>
struct Ring {
  using Payload = Data;
  static constexpr u32 kSlots = kCount;

  // The barriers lie with the data, so one running offset addresses all of a slot.
  struct alignas(kAlignment) Slot {
    Payload data;
    Mbarrier full;
    Mbarrier empty;
  };

  Slot slots[kSlots];

  // Called by a whole warp; synchronise afterwards. One lane does it all, since lanes that initialise
  // different barriers take turns and pay for a fence each.
  __forceinline__ void init(u32 arrivals_to_fill, u32 arrivals_to_empty) {
    if (elect_one()) {
#pragma unroll
      for (Slot& slot : slots) {
        slot.full.init(arrivals_to_fill);
        slot.empty.init(arrivals_to_empty);
      }
      fence_barrier_init();
    }
  }
};

// One participant's position in a ring.
template <class Ring>
struct Cursor {
  static constexpr u32 kStep = sizeof(typename Ring::Slot) / 16;

  Ring& ring;
  u32 offset = 0;  // in 16-byte units, as MMA descriptors count
  u32 parity = 0;

  __forceinline__ auto& slot() const {
    return *reinterpret_cast<typename Ring::Slot*>(reinterpret_cast<uint4*>(ring.slots) + offset);
  }
  __forceinline__ u32 index() const { return offset / kStep; }
  __forceinline__ auto* operator->() const { return &slot().data; }

  __forceinline__ Mbarrier& full() const { return slot().full; }
  __forceinline__ void wait_full() const { full().wait(parity); }
  // A fresh barrier passes a wait on parity 1, so every slot starts out empty.
  __forceinline__ void wait_empty() const { slot().empty.wait(parity ^ 1); }

  __forceinline__ void advance() {
    offset += kStep;
    if (offset == Ring::kSlots * kStep) {
      offset = 0;
      parity ^= 1;
    }
  }

  // Each thread arrives for itself. That is no slower than electing one, and race checkers can follow it.
  __forceinline__ void publish() {
    full().arrive();
    advance();
  }

  // Called by a whole warp. In a cluster of two, the other block hears of it as one more arrival.
  template <u32 kBlocks = 1>
  __forceinline__ void release() {
    static_assert(kBlocks <= 2);
    slot().empty.arrive();
    if constexpr (kBlocks == 2) {
      __syncwarp();
      if (lane_index() == 0) slot().empty.arrive_in_block(1 - blockIdx.x % 2);
    }
    advance();
  }
};

// For a producer whose slots other blocks free too, as with multicast: its block must outlive their last
// arrivals.
template <class Position>
__forceinline__ void drain(Position& cursor, u32 slots) {
#pragma unroll 1
  for (u32 i = 0; i < slots; ++i, cursor.advance()) cursor.wait_empty();
}

}  // namespace ingot::kernels
