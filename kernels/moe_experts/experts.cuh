// Both products of a layer's routed and shared experts in one persistent, warp-specialised kernel, for packed
// weights of any format and 16-bit tokens (W4A16, W8A16 and W16A16). Tokens are gathered by index. With
// QUANTIZED they are in E4M3 (W8A8), and a launch has only the products on one side of the activation.
//
// Parameters: FP16, WGMMA, QUANTIZED, TILE_M, WARPS (the consumers).
#include "kernels/common/entry.cuh"
#include "kernels/moe_experts/consumer.cuh"

namespace ingot::kernels::moe_experts {

#if QUANTIZED
using Mma = gemm::WarpgroupFp8Mma<FP16, TILE_M>;
#elif WGMMA
using Mma = gemm::WarpgroupMma<FP16, TILE_M>;
#else
using Mma = gemm::WarpMma<FP16, TILE_M>;
#endif
using Mainloop = Consumer<FP16, QUANTIZED, Mma, WARPS>;

// The producers, by their warp after the consumers'.
constexpr u32 kGatherWarps = WGMMA != 0 ? 4 : 2;
enum Role : u32 { kScheduler = kGatherWarps, kAnnouncer, kFencer };
static_assert(Mainloop::kTileM == TILE_M && INGOT_THREADS / 32 >= WARPS + kFencer + WGMMA);

// Promotion takes a third set of sums.
constexpr u32 kConsumerRegisters = QUANTIZED != 0 ? 224 : 208;

struct Shared {
  u8 stages[INGOT_SHARED_BYTES - reserved_bytes(Mainloop::kSplits, WARPS)];
  ItemQueue<TILE_M> queue;
  StageBarriers barriers;
  Mainloop::Partials partials;
};

INGOT_KERNEL(const __grid_constant__ ExpertsParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  if (warp == 0) shared.queue.init(32, (kGatherWarps + 1 + WGMMA) * 32);
  if (warp == 1 && elect_one()) {
#pragma unroll
    for (u32 i = 0; i < kMostStages; ++i) {
      shared.barriers.gathered[i].init(kGatherWarps * 32);
      shared.barriers.full[i].init((1 + (WGMMA != 0 ? 1 : kGatherWarps)) * 32);
      shared.barriers.empty[i].init(WARPS * 32);
      if (i < kQueuedItems) shared.queue.slots[i].data.stored.init(WARPS * 32);
    }
    fence_barrier_init();
  }
  __syncthreads();
  const StageCursor stage{p, shared.barriers, shared.stages};
  if (warp < WARPS) {
    if constexpr (WGMMA != 0) grow_registers<kConsumerRegisters>();
    join_stream_order(launch);
    Mainloop mainloop(p, stage, shared.partials, warp);
    return for_each_item(shared.queue, [&](auto& item, u32 product) INGOT_INLINED {
      mainloop.run(item.slot().data, p.products[product]);
      item->stored.arrive();  // and the announcer releases it
      item.advance();
    });
  }
  if constexpr (WGMMA != 0) shrink_registers<256 - kConsumerRegisters>();
  join_stream_order(launch);
  const u32 role = warp - WARPS;
  if (role < kGatherWarps) {
    gather_tokens<kGatherWarps, WGMMA, QUANTIZED>(p, shared.queue, stage, threadIdx.x - WARPS * 32);
  } else if (role == kScheduler) {
    schedule_items(p, shared.queue, stage);
  } else if (role == kAnnouncer) {
    announce_items(p, shared.queue);
  } else if (WGMMA != 0 && role == kFencer) {
    fence_tokens(p, shared.queue, stage);
  }
}

}  // namespace ingot::kernels::moe_experts
