// Sorts the slots by expert into tiles, which the experts' kernel then gathers by index. It may run the
// router of a few tokens first. Blocks after those that sort compute the shared expert's gates.
#include "kernels/common/entry.cuh"
#include "kernels/moe_routing/placement.cuh"
#include "kernels/moe_routing/router.cuh"
#include "kernels/moe_routing/shared_gate.cuh"

namespace ingot::kernels::moe_routing {

// For a block that must know the choices of all tokens.
struct FewTokensRouter {
  u32 ids[kMostFusedTokens * kMostTopK];
  Router routers[kWarps];

  // The whole block calls this. The first block writes the choices out.
  __forceinline__ void choose_all(const RouterParams& p, const LaunchState& launch) {
    const u32 warp = warp_index();
#pragma unroll 1
    for (u32 token = warp; token < p.tokens; token += kWarps) {
      const Choice choice = routers[warp].choose(p, token);
      if (lane_index() < p.top_k) ids[token * p.top_k + lane_index()] = choice.expert;
      if (blockIdx.x == 0) store_choice(p, launch, token, choice);
    }
    __syncthreads();
  }
};

struct Shared {
  Placement placement;
  FewTokensRouter router;
};

// A warp takes a token.
__forceinline__ void gate_tokens(const SortParams& p) {
  const u32 warps = (gridDim.x - p.sorting_blocks) * kWarps;
#pragma unroll 1
  for (u32 token = (blockIdx.x - p.sorting_blocks) * kWarps + warp_index(); token < p.dispatch.tokens;
       token += warps)
    gate_shared_expert(p, token);
}

__forceinline__ void start_schedule(const SortParams& p, const DispatchParams& dispatch,
                                    const Placement& placement) {
  const Schedule& schedule = p.schedule;
  const u32 tiles = placement.padded_rows(dispatch) / schedule.tile_rows;
  const u32 thread = blockIdx.x * INGOT_THREADS + threadIdx.x;
#pragma unroll 1
  for (u32 tile = thread; tile < tiles + schedule.shared_tiles; tile += p.sorting_blocks * INGOT_THREADS) {
    schedule.finished_items[tile] = 0;
    if (tile < tiles) schedule.tiles[tile] = placement.tile_from(dispatch, tile * schedule.tile_rows);
  }
  if (thread != 0) return;
  *schedule.routed_tiles = tiles;
  schedule.tickets[0] = schedule.tickets[1] = 0;
}

INGOT_KERNEL(const __grid_constant__ SortParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  DispatchParams dispatch = p.dispatch;
  if (p.routes) prefetch_bias(p.router);
  shared.placement.clear(dispatch);
  join_stream_order(launch);
  if (blockIdx.x >= p.sorting_blocks) return gate_tokens(p);
  if (p.routes) {
    shared.router.choose_all(p.router, launch);
    dispatch.ids = shared.router.ids;
    dispatch.wide_ids = false;
  }
  const u32 slots = dispatch.tokens * dispatch.top_k;
  const u32 share = ceil_div(slots, p.sorting_blocks);
  const u32 first = min(blockIdx.x * share, slots);
  shared.placement.survey(dispatch, first);
  if (warp_index() == kWarps - 1) {
    shared.placement.place_all(dispatch, launch, first, min(first + share, slots), [&](u32 slot, u32 row) {
      const bool served = row < kInvalidRow;
      if (served) p.schedule.slots[row] = slot;
      dispatch.rows[slot] = static_cast<i32>(served ? slot : row);
    });
  }
  start_schedule(p, dispatch, shared.placement);
}

}  // namespace ingot::kernels::moe_routing
