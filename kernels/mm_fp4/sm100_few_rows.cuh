// FP4 GEMM on Blackwell for few tokens, where the time is the reading of the weights. 128 rows of them are
// the MMA's M, and the tokens its N, which is only as wide as the call needs: the fewer tokens, the more
// stages of weights are in flight.
//
// Such tiles are often fewer than the SMs, so a team of blocks within a cluster may share a tile's K. They
// add their sums through shared memory, in a fixed order, and need no workspace.
#pragma once

#include "kernels/mm_fp4/sm100_pipeline.cuh"

namespace ingot::kernels::mm_fp4 {

static_assert(INGOT_CLUSTER == kEpilogueWarps && TILE_M == kPanelRows);
static_assert(TILE_N == kPanelRows);

using NarrowStage = Stage<1>;
using NarrowPipeline = Pipeline<NarrowStage, 1, 4, 2>;
static_assert(NarrowPipeline::Accumulators::kSlots * TILE_M <= NarrowPipeline::kFirstScaleColumn);

// A chunk of one warp's sums, on its way to the block that adds them.
struct Parcel {
  uint4 pieces[kChunkColumns / 4][32];
};

struct Shared {
  static constexpr u32 kRoom = 214 * 1024;

  u8 room[kRoom];
  Parcel inbox[INGOT_CLUSTER - 1];
  // One for each epilogue warp. Where the warp adds, it says that the parcels have come; where it sends,
  // that its last one has been read.
  Mbarrier exchange[kEpilogueWarps];
  NarrowPipeline pipeline;

  __forceinline__ StageCursor<NarrowStage> first_stage(const BlockScaledParams& p) {
    return {room, pipeline.stages, p.token_rows, min(kRoom / NarrowStage::bytes(p.token_rows), STAGES)};
  }
};

// This block's part in its team's tiles.
struct Share {
  const BlockScaledParams& p;
  u32 splits = 1U << p.split_bits;
  u32 split = blockIdx.x & (splits - 1);
  u32 first_k = start_of(split);
  u32 end_k = start_of(split + 1);
  u32 team = blockIdx.x >> p.split_bits;
  u32 token_tiles = ceil_div<u32>(p.sizes.m, TILE_M);
  u32 tiles = token_tiles * ceil_div<u32>(p.sizes.n, TILE_N);

  __forceinline__ u32 start_of(u32 part) const {
    return (part * ceil_div(p.sizes.k, kStageK) >> p.split_bits) * kStageK;
  }

  // Runs `body(first_token, first_column)`. Teams that need the same weights work at the same time.
  template <class Body>
  __forceinline__ void for_each_tile(Body body) const {
#pragma unroll 1
    for (u32 tile = team; tile < tiles; tile += gridDim.x >> p.split_bits) {
      body(tile % token_tiles * TILE_M, tile / token_tiles * TILE_N);
    }
  }
};

// While the kernel before this one still runs. L2 is coherent, so that kernel may even be writing them.
__forceinline__ void prefetch_first_weights(const BlockScaledParams& p, const Share& share) {
  if (share.team >= share.tiles) return;
  const u32 row = share.team / share.token_tiles * TILE_N;
  const Run* const runs = runs_of(p.weights, p.sizes, p.sizes.n, row);
#pragma unroll 1
  for (u32 k = share.first_k; k < min(share.end_k, share.first_k + STAGES * kStageK); k += kStageK) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, 0}];" ::"l"(&p.weights.values),
                 "r"(k / 2), "r"(row));
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(runs + k / kRunK),
                 "r"(runs_in_stage(p.sizes, k) * u32{sizeof(Run)}));
  }
}

__forceinline__ void load_tiles(const BlockScaledParams& p, Shared& shared, const Share& share) {
  auto stage = shared.first_stage(p);
  share.for_each_tile([&](u32 first_token, u32 first_column) {
    const Run* const weight_runs = runs_of(p.weights, p.sizes, p.sizes.n, first_column);
    const Run* const token_runs = runs_of(p.tokens, p.sizes, p.sizes.m, first_token);
#pragma unroll 1
    for (u32 k = share.first_k; k < share.end_k; k += kStageK, stage.advance()) {
      stage.wait_empty();
      if (elect_one()) {
        const u32 runs = runs_in_stage(p.sizes, k);
        stage.expect(runs);
        if (share.token_tiles == 1) {
          tma_load_once(stage->left, p.weights.values, {k / 2, first_column}, stage.full());
        } else {
          tma_load(stage->left, p.weights.values, {k / 2, first_column}, stage.full());
        }
        load_runs(stage->scales[0], weight_runs + k / kRunK, runs, stage.full());
        tma_load(stage->right, p.tokens.values, {k / 2, first_token}, stage.full());
        load_runs(stage->scales[1], token_runs + k / kRunK, runs, stage.full());
      }
      __syncwarp();
    }
  });
}

// A thread holds one column of the output, for all tokens. The blocks of a team take the warps' columns in
// turn to add and store.
struct EpilogueWarp {
  using Chunk = float[kChunkColumns];

  const BlockScaledParams& p;
  Shared& shared;
  const Share& share;
  u32 warp;
  u32 base;
  Finish finish{p.d, 1};
  Cursor<NarrowPipeline::Accumulators> accumulator{shared.pipeline.accumulators};
  u32 adder = warp & (share.splits - 1);
  u32 first_rank = blockIdx.x % INGOT_CLUSTER - share.split;
  u32 parity = 0;

  __forceinline__ Parcel& parcel_from(u32 split) const {
    return shared.inbox[(warp >> p.split_bits) * (share.splits - 1) + (split ^ adder) - 1];
  }

  __forceinline__ void send(const Chunk& sums, u32 tokens) const {
    shared.exchange[warp].acquire_from_cluster(parity ^ 1);
#pragma unroll
    for (u32 i = 0; i < kChunkColumns; i += 4) {
      if (i >= tokens) break;
      send_to_block(first_rank + adder, &parcel_from(share.split).pieces[i / 4][lane_index()],
                    {__float_as_uint(sums[i]), __float_as_uint(sums[i + 1]), __float_as_uint(sums[i + 2]),
                     __float_as_uint(sums[i + 3])},
                    shared.exchange[warp]);
    }
  }

  __forceinline__ void add_parcels(Chunk& sums, u32 tokens) const {
    Mbarrier& exchange = shared.exchange[warp];
    const u32 lane = lane_index();
    if (lane == 0) exchange.arrive_expecting((share.splits - 1) * ceil_div(tokens, 4U) * 32 * sizeof(uint4));
    exchange.acquire_from_cluster(parity);
#pragma unroll 1
    for (u32 other = 1; other < share.splits; ++other) {
#pragma unroll
      for (u32 i = 0; i < kChunkColumns; i += 4) {
        if (i >= tokens) break;
        const uint4 piece = parcel_from(other ^ adder).pieces[i / 4][lane];
        sums[i] += __uint_as_float(piece.x);
        sums[i + 1] += __uint_as_float(piece.y);
        sums[i + 2] += __uint_as_float(piece.z);
        sums[i + 3] += __uint_as_float(piece.w);
      }
    }
    __syncwarp();
    if (lane < share.splits && lane != adder) exchange.release_to_block(first_rank + lane);
  }

  __forceinline__ void store(const Chunk& sums, u32 tokens, u32 first_token, u32 column) const {
    if (column >= p.sizes.n) return;
#pragma unroll
    for (u32 i = 0; i < kChunkColumns; i += 2) {
      if (i >= tokens) break;
      const u32 pair = finish.pair(sums[i], sums[i + 1]);
      *element_at(p.d, first_token + i, column) = pair;
      if (i + 1 < tokens) *element_at(p.d, first_token + i + 1, column) = pair >> 16;
    }
  }

  __forceinline__ void run(u32 first_token, u32 first_column) {
    const u32 address = tcgen05::address_of(base, warp * 32, accumulator.index() * TILE_M);
    const u32 rows = min(p.sizes.m - first_token, TILE_M);
    await_result(accumulator);
#pragma unroll 1
    for (u32 first = 0; first < rows; first += kChunkColumns, parity ^= 1) {
      const u32 tokens = min(rows - first, kChunkColumns);
      Chunk sums;
      tcgen05::load(address + first, sums);
      if (first + tokens == rows) hand_back(accumulator);
      if (share.split != adder) {
        send(sums, tokens);
      } else {
        if (share.splits > 1) add_parcels(sums, tokens);
        store(sums, tokens, first_token + first, first_column + threadIdx.x);
      }
      __syncwarp();
    }
  }
};

INGOT_KERNEL(const __grid_constant__ BlockScaledParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  NarrowPipeline& pipeline = shared.pipeline;
  const u32 warp = warp_index();
  const Share share{p};
  if (warp == 0 && elect_one()) {
#pragma unroll
    for (Mbarrier& barrier : shared.exchange) barrier.init(1);
    fence_barrier_init();
  }
  if (warp == kLoader && elect_one()) prefetch_first_weights(p, share);
  const u32 base = pipeline.start(p, launch, warp);
  if (warp == kLoader) {
    load_tiles(p, shared, share);
  } else if (warp == kMultiplier) {
    NarrowPipeline::Multiplier mma{
        p.sizes, shared.first_stage(p), {pipeline.scale_sets}, {pipeline.accumulators}, base};
    share.for_each_tile(
        [&](u32, u32) { mma.multiply(mma.accumulator.index() * TILE_M, share.first_k, share.end_k); });
  } else {
    EpilogueWarp epilogue{p, shared, share, warp, base};
    share.for_each_tile([&](u32 token, u32 column) { epilogue.run(token, column); });
  }
  pipeline.finish(warp, base);
}

}  // namespace ingot::kernels::mm_fp4
