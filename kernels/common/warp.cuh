// Warp, warpgroup and cluster primitives.
#pragma once

#include "kernels/common/types.h"

// For a lambda that is too large to be inlined unasked. A call needs a stack, and would serialise wgmmas.
#define INGOT_INLINED __attribute__((always_inline))

namespace ingot::kernels {

constexpr u32 kAllLanes = 0xFFFFFFFF;

__forceinline__ u32 lane_index() { return threadIdx.x % 32; }

__forceinline__ u32 earlier_lanes() { return (1U << lane_index()) - 1; }

template <class T>
__forceinline__ T from_lane(T value, u32 lane) {
  return __shfl_sync(kAllLanes, value, lane);
}

// The shuffle tells the compiler that the value is uniform, which frees vector registers.
__forceinline__ u32 warp_index() { return from_lane(threadIdx.x / 32, 0); }

__forceinline__ u32 ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }

// At least one lane must vote true.
__forceinline__ u32 first_lane(bool vote) { return __ffs(ballot(vote)) - 1; }

// The whole warp runs `body(lane)` for each lane that votes true.
template <class Body>
__forceinline__ void for_each_lane(bool vote, Body body) {
#pragma unroll 1
  for (u32 lanes = ballot(vote); lanes != 0; lanes &= lanes - 1) body(__ffs(lanes) - 1);
}

// Every lane gets the result.
template <class Combine>
__forceinline__ float over_warp(float value, Combine combine) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <class T>
__forceinline__ T inclusive_sum(T value) {
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2) {
    const T below = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

// True in one lane, the same one each time.
__forceinline__ bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

template <u32 kRegisters>
__forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <u32 kRegisters>
__forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Barrier 0 is that of __syncthreads().
__forceinline__ void sync_threads(u32 barrier, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// In place of a cluster's size, where the launch chooses it.
constexpr u32 kSizedAtLaunch = 0;

template <u32 kBlocks>
__forceinline__ u32 cluster_blocks() {
  u32 blocks = kBlocks;
  if constexpr (kBlocks == kSizedAtLaunch) asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
  return blocks;
}

// The same place in the shared memory of block `rank` of the cluster.
template <class T>
__forceinline__ const T* twin_in_block(u32 rank, const T* mine) {
  const T* twin;
  asm("mapa.u64 %0, %1, %2;" : "=l"(twin) : "l"(mine), "r"(rank));
  return twin;
}

template <class T>
__forceinline__ T in_block(u32 rank, const T& mine) {
  return *twin_in_block(rank, &mine);
}

__forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// It orders shared memory alone, and so spares the fence of global memory.
__forceinline__ void sync_cluster_shared() {
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster;"
      "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
          : "memory");
}

// It publishes nothing but initialised barriers, and so spares the fence of global memory.
__forceinline__ void meet_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

}  // namespace ingot::kernels
