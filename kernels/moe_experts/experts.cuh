// Both products of a layer's routed and shared experts in one persistent, warp-specialised kernel, for packed
// weights of any format and 16-bit tokens (W4A16, W8A16 and W16A16). Tokens are gathered by index.
//
// Parameters: FP16, WGMMA, TILE_M, WARPS (the consumers).
#include "kernels/common/entry.cuh"
#include "kernels/moe_experts/consumer.cuh"

namespace ingot::kernels::moe_experts {

#if WGMMA
using Mainloop = Consumer<FP16, gemm::WarpgroupMma<FP16>, WARPS>;
#else
using Mainloop = Consumer<FP16, gemm::WarpMma<FP16, TILE_M>, WARPS>;
#endif
static_assert(Mainloop::kTileM == TILE_M && INGOT_THREADS == (WARPS + 1 + kGatherWarps) * 32);

struct Shared {
  u8 stages[INGOT_SHARED_BYTES - reserved_bytes(Mainloop::kSplits, WARPS)];
  ItemQueue<TILE_M> queue;
  StageBarriers barriers;
  Mainloop::Partials partials;
};

INGOT_KERNEL(const __grid_constant__ ExpertsParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  if (warp == 0) shared.queue.init(32, (WARPS + kGatherWarps) * 32);
  if (warp == 1 && elect_one()) {
#pragma unroll
    for (u32 i = 0; i < kMostStages; ++i) {
      shared.barriers.full[i].init((1 + kGatherWarps) * 32);
      shared.barriers.empty[i].init(WARPS * 32);
    }
    fence_barrier_init();
  }
  __syncthreads();
  const StageCursor stage{p, shared.barriers, shared.stages};
  if (warp < WARPS) {
    if constexpr (WGMMA != 0) grow_registers<216>();
    join_stream_order(launch);
    Mainloop mainloop(p, stage, shared.partials, warp);
    for (Cursor<ItemQueue<TILE_M>> item{shared.queue};; item.release()) {
      item.wait_full();
      const u32 product = from_lane(item->product, 0);
      if (product == kProducts) return;
      mainloop.run(item.slot().data, p.products[product]);
    }
  }
  if constexpr (WGMMA != 0) shrink_registers<72>();
  join_stream_order(launch);
  if (warp == WARPS) {
    schedule_items(p, shared.queue, stage);
  } else {
    gather_tokens(p, shared.queue, stage, threadIdx.x - (WARPS + 1) * 32);
  }
}

}  // namespace ingot::kernels::moe_experts
