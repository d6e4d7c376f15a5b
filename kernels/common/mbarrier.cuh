// Barriers in shared memory.
#pragma once

#include "kernels/common/warp.cuh"

namespace ingot::kernels {

__forceinline__ u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

struct Mbarrier {
  u64 state;

  __forceinline__ u32 address() const { return shared_address(this); }

  __forceinline__ void init(u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  __forceinline__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // Arrives on this barrier's twin in block `rank` of the cluster.
  __forceinline__ void arrive_in_block(u32 rank) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(rank)
        : "memory");
  }

  __forceinline__ void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  __forceinline__ void expect(u32 bytes) {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  // Arrives once this thread's earlier cp.async copies have landed.
  __forceinline__ void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  __forceinline__ void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done;"
        "  retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "  @!done bra retry; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  // These two publish a block's own shared memory to another, with no fence of global memory.
  __forceinline__ void release_to_block(u32 rank) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
        "  fence.release.sync_restrict::shared::cta.cluster;"
        "  mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(rank)
        : "memory");
  }

  __forceinline__ void acquire_from_cluster(u32 parity) {
    asm volatile(
        "{ .reg .pred done;"
        "  retry: mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 done, [%0], %1;"
        "  @!done bra retry;"
        "  fence.acquire.sync_restrict::shared::cluster.cluster; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
};

// Makes initialised barriers visible to the copy engine and the cluster; synchronise afterwards.
__forceinline__ void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

}  // namespace ingot::kernels
