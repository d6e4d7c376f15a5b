// A whole block of experts for a few tokens, in two launches: the router with the gate and up, and then the
// down product with each token's sum. No block waits for another or needs clean memory.
//
// An SM has room for a block of each launch. The second starts under PDL as the first nears its end, routes
// for itself, and fills its stages while the activations are finished, so memory never idles between them.
//
// Parameters: PACKED, FP16.
#include "kernels/gemv/input.cuh"
#include "kernels/gemv/packed.cuh"
#include "kernels/gemv/row_major.cuh"
#include "kernels/gemv/stream.cuh"
#include "kernels/moe_decode/tiles.cuh"
#include "kernels/moe_routing/shared_gate.cuh"

namespace ingot::kernels::moe_decode {

using gemv::kWarps, gemv::quotient, gemv::quotient_up;

#if PACKED
using Weights = gemv::PackedWeights<FP16>;
#else
using Weights = gemv::RowMajorWeights<true, false, false>;
#endif

// Whether there may be a shared expert. If there is none, its product is all zeros.
constexpr bool kMayShare = PACKED != 0;

struct Shared {
  Tiles tiles;
  gemv::Unit units[gemv::kRoundUnits];
};
static_assert(INGOT_THREADS == kWarps * 32 && sizeof(Shared) <= kReservedBytes);

// A block's share of `all` units is every `stride`-th from its own index. As few blocks work as can end
// soonest, so that each gets an equal share of the memory's rate.
struct Share {
  u32 stride;
  u32 count;

  __forceinline__ explicit Share(u32 all)
      : stride(quotient_up(all, quotient_up(all, gridDim.x))),
        count(blockIdx.x < stride ? quotient_up(all - blockIdx.x, stride) : 0) {}
};

// The units that a block takes at a time. In the first launch they are the shared expert's fragments and then
// those of each tile. In the second, each is a fragment of the shared expert and of all tiles.
struct Round {
  using Stream = gemv::Stream<Weights, kMayShare>;

  Stream stream;
  u32 units;
  bool is_last;

  static __forceinline__ Round after(u32 done, const Params& p, u32 tiles) {
    const bool down = p.ending == Ending::kOutput;
    const gemv::Matrix& routed = p.products[kRouted].matrix;
    const gemv::Matrix shared = kMayShare ? p.products[kShared].matrix : gemv::Matrix{};
    const u32 apart = down ? 0 : shared.fragments;
    const Share share(down ? routed.fragments : apart + tiles * routed.fragments);
    const u32 units = min(p.round_units, share.count - done);
    const u32 first = blockIdx.x + done * share.stride;
    const u32 shared_units = first < apart ? min(quotient_up(apart - first, share.stride), units) : 0;
    // Those have as many steps as any other.
    const u32 unit_steps = down ? shared.steps + tiles * routed.steps : routed.steps;
    const u32 shared_steps = shared_units * shared.steps;
    const gemv::Span span(shared_steps + (units - shared_units) * unit_steps);

    const bool in_shared_unit = span.own < shared_steps;
    const u32 length = in_shared_unit ? shared.steps : unit_steps;
    const u32 of_kind = in_shared_unit ? span.own : span.own - shared_steps;
    const u32 nth = quotient(of_kind, length);
    const u32 of_unit = of_kind - nth * length;
    const u32 unit = in_shared_unit ? nth : shared_units + nth;
    const u32 number = first + unit * share.stride;
    const bool is_shared = down ? of_unit < shared.steps : in_shared_unit;
    const u32 place = down ? of_unit - shared.steps : number - apart;
    const u32 of_tile = down ? routed.steps : routed.fragments;
    const u32 tile = is_shared ? kSharedTile : quotient(place, of_tile);
    const u32 rest = place - tile * of_tile;
    const gemv::Step step{.tile = units != 0 ? tile : 0,
                          .product = is_shared,
                          .unit = unit,
                          .starts_unit = of_unit == 0,
                          .ends_unit = of_unit + 1 == length,
                          .index = down && !is_shared ? rest : of_unit};
    return {Stream(p.products, span.count, step, down || is_shared ? number : rest), units,
            done + units == share.count};
  }
};

__forceinline__ void finish(const Params& p, const Shared& shared, u32 units) {
  const bool down = p.ending == Ending::kOutput;
  const bool has_gate = p.ending == Ending::kGated;
  gemv::for_each_sum(shared.units, units, p.pool.tokens, [&](const gemv::Unit& unit, u32 token, u32 row) {
    const Tile& tile = shared.tiles.all[unit.tile];
    if (!down && tile.columns[token].input == 0) return;
    const Output& output = p.outputs[PACKED != 0 ? unit.product : kRouted];
    u16* const to = output.rows + u64{down ? token : tile.slots[token]} * output.stride +
                    Weights::column_of(has_gate, unit.fragment, row);
    const bool invalid = shared.tiles.invalid[token];
    float2 sum = unit.sums(p.pool, token, row);
    if (has_gate) {
      // As the grouped GEMM rounds them.
      if (PACKED == 0) sum = unpack_pair(false, pack_bf16(sum.x, sum.y));
      *to = pack_pair(FP16, gated(p.gating, sum.x, sum.y), 0);
      return;
    }
    const auto last = [&](float x) {
      return !down ? max_or_nan(x, 0) * max_or_nan(x, 0) : invalid ? not_a_number() : x;
    };
    *reinterpret_cast<u32*>(to) = pack_pair(FP16, last(sum.x), last(sum.y));
  });
}

// The shared expert needs no routing, so memory can work on it meanwhile. L2 is coherent, so this may also
// precede the PDL wait. A warp of each block calls this.
__forceinline__ void prefetch_share(const gemv::Matrix& matrix) {
  constexpr u32 kMostBytes = 64 << 10;  // about what the block could load in that time
  const u64 all = matrix.packed.bytes();
  const u64 first = u64{blockIdx.x} * kMostBytes;
  if (first < all && elect_one())
    bulk_prefetch(matrix.weights + first, static_cast<u32>(min(all - first, u64{kMostBytes})));
}

INGOT_KERNEL_TWO_TO_AN_SM(const __grid_constant__ Params p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  Tiles& tiles = shared.tiles;
  const bool down = p.ending == Ending::kOutput;
  const bool ue8m0 = p.products[kRouted].matrix.row_major.ue8m0;
  const bool has_shared = kMayShare && p.products[kShared].matrix.fragments != 0;
  const u32 warp = warp_index();
  const u32 tokens = p.pool.tokens;
  const u32 slots = tokens * p.routing.dispatch.top_k;
  tiles.clear(p);
  if (p.routing.routes) moe_routing::prefetch_bias(p.routing.router);
  if (has_shared && !down && warp == kWarps - 1) prefetch_share(p.products[kShared].matrix);
  // One token has a tile for each slot, unless some are served elsewhere.
  auto round = Round::after(0, p, slots);
  __syncthreads();
  // The second launch starts after this wait, so it may read the caller's tensors at once.
  if (!down) join_stream_order();
  const bool reports = !down && blockIdx.x + 1 == gridDim.x;
  if (warp < tokens) tiles.fill(p, launch, reports);
  // The warps that route leave this to the others, unless those are too few.
  if (const u32 first = tokens <= kWarps / 2 ? tokens : 0; !down && warp >= first)
    gemv::stage_input<Weights::kQuantized>(p.products[kRouted].input, ue8m0, first);
  __syncthreads();
  if (tokens > 1) {
    if (warp == 0) tiles.merge(p);
    __syncthreads();
  }

#pragma unroll 1
  for (u32 done = 0;; done += p.round_units) {
    if (const u32 count = from_lane(tiles.count, 0); done != 0 || count != slots)
      round = Round::after(done, p, max(count, 1U));
    round.stream.choose_experts(p.products, tiles.all);
    round.stream.start(p.products, p.pool, shared.units);
    if (down && done == 0) {
      join_stream_order(launch);
      if (has_shared && p.routing.shared_weights != nullptr && threadIdx.x < tokens)
        tiles.all[kSharedTile].columns[threadIdx.x].weight = p.routing.shared_weights[threadIdx.x];
#pragma unroll 1
      for (u32 i = 0; i <= (has_shared ? kShared : kRouted); ++i)
        gemv::stage_input<Weights::kQuantized>(p.products[i].input, ue8m0, 0);
      __syncthreads();
    }
    round.stream.multiply(p.products, p.pool, tiles.all, down, !down && round.is_last ? p.lead_steps : 0);
    __syncthreads();
    finish(p, shared, round.units);
    if (round.is_last) break;
    __syncthreads();
  }
  if (has_shared && reports && p.routing.shared_gate != nullptr && warp < tokens)
    moe_routing::gate_shared_expert(p.routing, warp);
}

}  // namespace ingot::kernels::moe_decode
