// A whole block for one or two tokens, in two launches: the router with the gate and up, and then the down
// product with the combine. No block waits for another or needs clean memory.
//
// An SM has room for a block of each launch. The second starts under PDL once the first is loading, routes
// for itself, and has its first weights in shared memory by the time that the activations are there.
//
// Parameters: FP16.
#include "kernels/common/entry.cuh"
#include "kernels/moe_experts/decode_warp.cuh"
#include "kernels/moe_routing/shared_gate.cuh"

namespace ingot::kernels::moe_experts {

static_assert(INGOT_THREADS == kDecodeWarps * 32 && sizeof(Shared) <= kDecodeReservedBytes);

// A warp sums a token's rows as moe_routing's combine does.
__forceinline__ void combine(const CombineParams& p, const Shared& shared, const Slots& slots, u32 token,
                             u32 first_panel, u32 panels) {
  static_assert(kDecodePanels * kPackedRows == 32 * 2);
  const float own = slots.is_invalid() ? not_a_number() : p.weights != nullptr ? slots.weight : 1;
  const float shared_weight = p.shared_weights != nullptr ? p.shared_weights[token] : 1;
  float2 sum = {};
  const auto add = [&](u32 row, float weight, bool present) {
    const float2 pair = unpack_pair(FP16, reinterpret_cast<const u32*>(shared.results[row])[lane_index()]);
    sum = {present ? fmaf(pair.x, weight, sum.x) : sum.x, present ? fmaf(pair.y, weight, sum.y) : sum.y};
  };
#pragma unroll 4
  for (u32 slot = token * p.top_k; slot < (token + 1) * p.top_k; ++slot)
    add(slot, from_lane(own, slot), (slots.absent >> slot & 1) == 0);
  add(32 + token, shared_weight, p.has_shared);
  u16* const out = p.out + u64{token} * p.out_row_stride + first_panel * kPackedRows;
  if (lane_index() * 2 < panels * kPackedRows)
    reinterpret_cast<u32*>(out)[lane_index()] = pack_pair(FP16, sum.x, sum.y);
}

extern "C" __global__ void __launch_bounds__(INGOT_THREADS, 2)
    INGOT_ENTRY(const __grid_constant__ DecodeParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const Product* const products = p.experts.products + p.first_product;
  const u32 warp = warp_index();
  const bool down = p.is_down();
  const bool has_token = warp < p.combine.tokens;
  if (elect_one()) {
#pragma unroll
    for (Mbarrier& full : shared.full[warp]) full.init(1);
    fence_barrier_init();
  }
  if (p.sort.routes) moe_routing::prefetch_bias(p.sort.router);
  // The second launch starts after this, so it may read the caller's tensors at once.
  if (!down) join_stream_order();
  if (p.sort.routes)
    shared.choices.route(p.sort.router, reinterpret_cast<Router*>(shared.pool() + p.input_bytes));
  if (!down && p.sort.routes) join_stream_order(launch);  // the second needs longer to start if it routes
  const Slots slots(p, p.sort.routes ? &shared.choices : nullptr, shared.tiles[warp], [&] {
    if (!down) Input(p, shared, true).copy_from(products[1]);
  });

  // The first launch's blocks share its units, and the second's its panels, each of which has all tiles. As
  // few blocks work as can end soonest, so that each gets an equal share of the memory's rate.
  const u32 shared_panels = products[0].layout.panels;
  const u32 panels = products[1].layout.panels;
  const u32 all = down ? panels : shared_panels + slots.tiles * panels;
  const u32 each = max(quotient(all + gridDim.x - 1, gridDim.x), 1U);
  const u32 blocks = quotient(all + each - 1, each);
  const u32 own = blockIdx.x >= blocks ? 0
                  : down               ? min(each, all - blockIdx.x * each)
                                       : quotient(all - blockIdx.x + blocks - 1, blocks);
  DecodeWarp<FP16> worker(p, shared, slots);
#pragma unroll 1
  for (u32 done = 0; done == 0 || done < own; done += p.at_a_time[down]) {
    const u32 count = min(p.at_a_time[down], own - done);
    const u32 first_panel = blockIdx.x * each + done;
    const u32 shared_count = min(shared_panels, count);
    const Units units =
        down ? Units{0, 1, shared_count + slots.tiles * count, shared_count, count, first_panel}
             : Units{blockIdx.x + done * blocks, max(blocks, 1U), count, shared_panels, panels, 0};
    worker.run(units, [&] {
      if (done != 0) return;
      join_stream_order(launch);
      if (!down || own == 0) return;
#pragma unroll 1
      for (u32 routed = 0; routed < 2; ++routed) Input(p, shared, routed).copy_from(products[routed]);
    });
    if (!down) continue;
    __syncthreads();
    if (has_token) combine(p.combine, shared, slots, warp, first_panel, count);
  }
  if (down || blockIdx.x + 1 != gridDim.x) return;
  if (warp == 0) moe_routing::report_bad_ids(p.sort.dispatch, launch, slots.is_invalid());
  if (!has_token) return;
  if (p.sort.routes && !shared.choices.valid[warp] && lane_index() == 0)
    count_invalid(launch, Cause::kRouterLogit);
  if (p.sort.shared_gate != nullptr) moe_routing::gate_shared_expert(p.sort, warp);
}

}  // namespace ingot::kernels::moe_experts
