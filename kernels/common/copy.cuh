// Asynchronous copies between global and shared memory: TMA and cp.async.
#pragma once

#include "kernels/common/mbarrier.cuh"

namespace ingot::kernels {

enum class Eviction { kNormal, kFirst, kLast };

// An L2 policy operand for the copies below.
template <Eviction kEviction>
__forceinline__ u64 l2_policy() {
  u64 policy;
  if constexpr (kEviction == Eviction::kFirst) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else if constexpr (kEviction == Eviction::kLast) {
    asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

__forceinline__ void prefetch_to_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

__forceinline__ void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// With kBlocks > 1 the box lands, and the barrier is signalled, at the same offset in every block of
// the cluster.
template <u32 kBlocks = 1>
__forceinline__ void tma_load(void* shared, const TensorMap& map, u32 x, u32 y, Mbarrier& barrier) {
  if constexpr (kBlocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(shared)),
        "l"(&map), "r"(x), "r"(y), "r"(barrier.address())
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(shared)),
        "l"(&map), "r"(x), "r"(y), "r"(barrier.address()), "h"(static_cast<u16>((1U << kBlocks) - 1))
        : "memory");
  }
}

__forceinline__ void tma_load(void* shared, const TensorMap& map, u32 x, u32 y, u32 z, Mbarrier& barrier,
                              u64 policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier.address()), "l"(policy)
      : "memory");
}

// Each thread that wrote shared memory calls this before the copy engine reads it.
__forceinline__ void fence_shared_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__forceinline__ void tma_store(const TensorMap& map, u32 x, u32 y, const void* shared, u64 policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2}], [%3], %4;" ::"l"(&map),
      "r"(x), "r"(y), "r"(shared_address(shared)), "l"(policy)
      : "memory");
}

__forceinline__ void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns once at most kPending of this thread's committed groups still read shared memory.
template <u32 kPending>
__forceinline__ void wait_tma_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Writes zero, and reads nothing, unless `present`.
__forceinline__ void copy_float_async(float* shared, const float* global, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(shared)), "l"(global),
               "r"(present ? 4 : 0)
               : "memory");
}

__forceinline__ void wait_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace ingot::kernels
