// Which call this is, telling the other ranks so, and giving up on them.
#pragma once

#include "kernels/allreduce_fusion/block.cuh"

namespace ingot::kernels::allreduce_fusion {

// Looking for faults costs several loads, so a wait does it only now and then.
constexpr u32 kPollsPerLook = 64;

__forceinline__ u64 load_relaxed(const u64* word) {
  u64 value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

__forceinline__ u64 load_acquire(const u64* word) {
  u64 value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

__forceinline__ void store_relaxed(u64* word, u64 value) {
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

__forceinline__ void fence_system() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

__forceinline__ u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__forceinline__ Control& own_control(const Link& link) { return *link.ranks[link.rank]; }

__forceinline__ u64 own_notice(const Link& link) {
  return u64{shared().call % 256} << kSignatureBits | link.signature;
}

__forceinline__ const u64* announcement_of(const Link& link, u32 sender) {
  return &own_control(link).announcements[shared().call % 2][sender];
}

__forceinline__ bool has_failed() { return shared().fault != Fault::kNone; }

// Stops this block's waits. The first block to do so tells the host.
__forceinline__ void accept_alarm(const Link& link, u64 alarm) {
  shared().fault = static_cast<Fault>(alarm >> kFaultShift);
  if (atomicOr(&own_control(link).reported, 1U) == 0) store_relaxed(link.verdict, alarm);
}

__forceinline__ u64 alarm_of(const Link& link, Fault fault, u32 culprit, u64 notice) {
  return u64{static_cast<u32>(fault)} << kFaultShift | u64{link.rank} << kWitnessShift |
         u64{culprit} << kCulpritShift | (notice & kSignatureMask);
}

// The rank that is awaited may itself be waiting for another, so the announcements decide who is at fault.
__forceinline__ u64 find_fault(const Link& link, u32 awaited) {
  const u64 expected = own_notice(link);
  u64 if_late = alarm_of(link, Fault::kStalled, awaited, 0);
#pragma unroll 1
  for (u32 sender = link.world; sender-- != 0;) {
    if (sender == link.rank) continue;
    const u64 notice = load_relaxed(announcement_of(link, sender));
    if ((notice ^ expected) > kSignatureMask) {
      if_late = alarm_of(link, Fault::kAbsent, sender, 0);
    } else if (notice != expected) {
      return alarm_of(link, Fault::kMismatched, sender, notice);
    }
  }
  return now_ns() > shared().deadline ? if_late : 0;
}

__forceinline__ void look_for_faults(const Link& link, u32 awaited) {
  u64 alarm = load_relaxed(&own_control(link).alarm);
  if (alarm == 0) {
    alarm = find_fault(link, awaited);
    if (alarm == 0) return;
#pragma unroll 1
    for (u32 rank = 0; rank < link.world; ++rank) store_relaxed(&link.ranks[rank]->alarm, alarm);
  }
  accept_alarm(link, alarm);
}

// One wait of one thread.
class Patience {
 public:
  // After a poll that found `awaited` missing.
  __forceinline__ bool exhausted(const Link& link, u32 awaited) {
    if (++polls_ % kPollsPerLook == 0) look_for_faults(link, awaited);
    return has_failed();
  }

 private:
  u32 polls_ = 0;
};

// The last threads of the grid exchange notices, one with each peer. The host gives them a cluster without
// tokens if there is room, so that their fence delays no data. Other threads get `world` or more.
__forceinline__ u32 heralds_peer(const Link& link) {
  const u32 peer = blockDim.x - 1 - threadIdx.x;
  return grid_block() + 1 == grid_blocks() && peer != link.rank ? peer : kMaxRanks;
}

// The first threads of a block deal with announcements, each with the peer of its own number.
__forceinline__ bool has_peer(const Link& link) {
  return threadIdx.x < link.world && threadIdx.x != link.rank;
}

// The whole block calls this. False if an alarm has been raised: nothing may then be sent.
__forceinline__ bool begin_call(const Link& link) {
  if (threadIdx.x == 0) {
    u64 alarm = 0;
    if (link.world > 1) {
      Control& control = own_control(link);
      const u32 tickets = grid_block() == 0 ? kTicketsPerCall + 1 - grid_blocks() : 1;
      const u32 before = atomicAdd(&control.tickets, tickets);
      alarm = load_relaxed(&control.alarm);
      shared().deadline = now_ns() + link.timeout_ns;
      shared().call = before / kTicketsPerCall;
    }
    shared().fault = Fault::kNone;
    if (alarm != 0) accept_alarm(link, alarm);
  }
  __syncthreads();
  return !has_failed();
}

// After the first data has been sent, so that the fence does not delay that, and before any wait.
__forceinline__ void give_notice(const Link& link) {
  if (grid_block() == 0 && has_peer(link))
    store_relaxed(&link.ranks[threadIdx.x]->announcements[shared().call % 2][link.rank], own_notice(link));
  const u32 peer = heralds_peer(link);
  if (peer >= link.world) return;
  // Releases the last call's clearing of its mailbox.
  fence_system();
  store_relaxed(&link.ranks[peer]->notices[shared().call % 2][link.rank], own_notice(link));
}

// Once data has come the announcements usually have too. Reading them then hides the load behind the
// epilogue.
__forceinline__ u64 peek_at_announcement(const Link& link) {
  return has_peer(link) ? load_relaxed(announcement_of(link, threadIdx.x)) : 0;
}

// Data of another call looks like any other, so each block makes sure that every peer is making this one.
// Once the grid has ended, they are also known to have finished the last.
__forceinline__ void end_call(const Link& link, u64 peeked = 0) {
  const auto await = [&](u32 peer, auto load) {
    for (Patience patience; load() != own_notice(link);) {
      if (patience.exhausted(link, peer)) return;
    }
  };
  if (has_peer(link) && peeked != own_notice(link))
    await(threadIdx.x, [&] { return load_relaxed(announcement_of(link, threadIdx.x)); });
  if (const u32 peer = heralds_peer(link); peer < link.world)
    await(peer, [&] { return load_acquire(&own_control(link).notices[shared().call % 2][peer]); });
}

}  // namespace ingot::kernels::allreduce_fusion
