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
  __forceinline__ void init(u32 writers, u32 readers) {
    if (elect_one()) {
#pragma unroll
      for (Slot& slot : slots) {
        slot.full.init(writers);
        slot.empty.init(readers);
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

  // A whole warp, as one writer, has filled the slot with ordinary stores.
  __forceinline__ void publish() {
    __syncwarp();
    if (lane_index() == 0) full().arrive();
    advance();
  }

  // A whole warp, as one reader, is done with the slot. Each of the cluster's kBlocks blocks hears of it.
  template <u32 kBlocks = 1>
  __forceinline__ void release() {
    __syncwarp();
    if constexpr (kBlocks == 1) {
      if (lane_index() == 0) slot().empty.arrive();
    } else {
      if (lane_index() < kBlocks) slot().empty.arrive_in_block(lane_index());
    }
    advance();
  }
};

}  // namespace ingot::kernels
