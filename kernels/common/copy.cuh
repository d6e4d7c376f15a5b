// Asynchronous copies between global and shared memory: TMA and cp.async.
#pragma once

#include "kernels/common/mbarrier.cuh"

namespace ingot::kernels {

__forceinline__ void prefetch_to_l2(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// The address and the size are multiples of 16.
__forceinline__ void bulk_prefetch(const void* global, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

// Of the box that starts there, in the tensor's first matrix.
__forceinline__ void tma_prefetch(const TensorMap& map, u32 x, u32 y) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, 0}];" ::"l"(&map), "r"(x), "r"(y));
}

__forceinline__ void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// The first element of a box in a tensor of three dimensions.
struct Corner {
  u32 x;
  u32 y;
  u32 z = 0;
};

#define INGOT_TMA_LOAD "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define INGOT_TMA_OPERANDS \
  "r"(shared_address(shared)), "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(barrier.address())

// With kBlocks > 1 the box lands, and the barrier is signalled, at the same offset in every block of
// the cluster. It carries no L2 hint: even evict_normal loses lines that other blocks are about to read.
template <u32 kBlocks = 1>
__forceinline__ void tma_load(void* shared, const TensorMap& map, Corner at, Mbarrier& barrier) {
  if constexpr (kBlocks == 1) {
    asm volatile(INGOT_TMA_LOAD " [%0], [%1, {%2, %3, %4}], [%5];" ::INGOT_TMA_OPERANDS : "memory");
  } else {
    asm volatile(INGOT_TMA_LOAD
                 ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::INGOT_TMA_OPERANDS,
                 "h"(static_cast<u16>((1U << kBlocks) - 1))
                 : "memory");
  }
}

// In a cluster of two whose tensor cores work as a pair. The box lands in this block, and the barrier's twin
// in the leader, block 0, counts its bytes.
__forceinline__ void tma_load_for_pair(void* shared, const TensorMap& map, Corner at, Mbarrier& barrier) {
  asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %5, 0;" INGOT_TMA_LOAD
               ".cta_group::2 [%0], [%1, {%2, %3, %4}], [twin]; }" ::INGOT_TMA_OPERANDS
               : "memory");
}

// Blackwell's: four rows of a tensor of two dimensions, whose box is one row. The barrier is as for
// tma_load_for_pair if kGroup is 2.
template <u32 kGroup>
__forceinline__ void tma_gather(void* shared, const TensorMap& map, u32 x, const u32 (&rows)[4],
                                Mbarrier& barrier) {
  u32 counter = barrier.address();
  if constexpr (kGroup == 2) asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(counter));
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.tile::gather4.mbarrier::complete_tx::bytes"
      ".cta_group::%8 [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(x), "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(counter), "n"(kGroup)
      : "memory");
}

// For data that nothing will read again, and that L2 should drop first.
__forceinline__ u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

__forceinline__ void tma_load_once(void* shared, const TensorMap& map, Corner at, Mbarrier& barrier) {
  asm volatile(INGOT_TMA_LOAD ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::INGOT_TMA_OPERANDS,
               "l"(evict_first())
               : "memory");
}

#define INGOT_BULK_LOAD "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#define INGOT_BULK_OPERANDS "r"(shared_address(shared)), "l"(global), "r"(bytes), "r"(barrier.address())

// Addresses and size are multiples of 16 bytes. Adds its bytes to those that the barrier expects.
__forceinline__ void bulk_load(void* shared, const void* global, u32 bytes, Mbarrier& barrier,
                               bool once = false) {
  barrier.expect(bytes);
  if (once) {
    asm volatile(INGOT_BULK_LOAD ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::INGOT_BULK_OPERANDS,
                 "l"(evict_first())
                 : "memory");
  } else {
    asm volatile(INGOT_BULK_LOAD " [%0], [%1], %2, [%3];" ::INGOT_BULK_OPERANDS : "memory");
  }
}

// To the twin of `shared` in block `rank` of the cluster, whose twin of the barrier counts the bytes.
__forceinline__ void send_to_block(u32 rank, uint4* shared, const uint4& value, Mbarrier& barrier) {
  asm volatile(
      "{ .reg .b32 to, twin; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 twin, %2, %0;"
      "  st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [twin]; "
      "}" ::"r"(rank),
      "r"(shared_address(shared)), "r"(barrier.address()), "r"(value.x), "r"(value.y), "r"(value.z),
      "r"(value.w)
      : "memory");
}

// The same for bytes that are in this block already. The address and the size are multiples of 16.
__forceinline__ void copy_to_block(u32 rank, const void* shared, u32 bytes, Mbarrier& barrier) {
  asm volatile(
      "{ .reg .b32 to, twin; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 twin, %2, %0;"
      "  cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [to], [%1], %3, [twin]; "
      "}" ::"r"(rank),
      "r"(shared_address(shared)), "r"(barrier.address()), "r"(bytes)
      : "memory");
}

// Between threads' accesses to shared memory and those of the copy engine or the tensor cores. A load whose
// value has not yet been used needs it too: an arrival does not wait for that load, and a refill can overtake
// it.
__forceinline__ void fence_shared_for_tma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__forceinline__ void tma_store(const TensorMap& map, Corner at, const void* shared) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(shared_address(shared))
               : "memory");
}

__forceinline__ void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns once this thread's committed stores have read their shared memory.
__forceinline__ void wait_tma_store_reads() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

__forceinline__ void copy_word_async(u32 shared, const void* global) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared), "l"(global) : "memory");
}
__forceinline__ void copy_word_async(void* shared, const u32* global) {
  copy_word_async(shared_address(shared), global);
}

// Both addresses are aligned to 16 bytes.
__forceinline__ void copy_four_words_async(void* shared, const u32* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global)
               : "memory");
}

// Of 16 bytes, those past `bytes` are not read, and arrive as zeros.
__forceinline__ void copy_or_zero_async(u32 shared, const void* global, u32 bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared), "l"(global), "r"(bytes)
               : "memory");
}

// The same for data that nothing will read again, to `offset` in a line of 128 bytes and then a constant on.
// The offset is not added: with a cache hint, ptxas 13.0 makes an illegal instruction of a sum that has a
// uniform term.
__forceinline__ void copy_once_async(u32 line, u32 offset, u32 later, const void* global, u32 bytes = 16) {
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"((line ^ offset) + later),
      "l"(global), "r"(bytes), "l"(evict_first())
      : "memory");
}

__forceinline__ void commit_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns once no more than the last kPending of this thread's groups are in flight.
template <u32 kPending>
__forceinline__ void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__forceinline__ void wait_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace ingot::kernels
