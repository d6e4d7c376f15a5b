// FP4 GEMM on Blackwell for many tokens, in tiles of 128 tokens by 256 columns. The tensor cores outrun L2,
// so two blocks take the same columns of neighbouring tokens, and each fetches half of the weights for both.
#pragma once

#include "kernels/mm_fp4/sm100_pipeline.cuh"

namespace ingot::kernels::mm_fp4 {

constexpr u32 kPair = 2;
static_assert(INGOT_CLUSTER == kPair && TILE_M == kPanelRows && TILE_N == kPair * kPanelRows);

using WideStage = Stage<kPair>;
using WidePipeline = Pipeline<WideStage, kPair, 2, 1>;

// Two accumulators leave no room for the scales, so they share some chunks: the epilogue drains those first,
// and the next tile starts while it drains the rest. To the barriers they are one accumulator, which lies at
// either end in turn.
constexpr u32 kChunks = TILE_N / kChunkColumns;
constexpr u32 kSharedChunks = ceil_div(2 * TILE_N - WidePipeline::kFirstScaleColumn, kChunkColumns);

__forceinline__ u32 first_column_of(const Cursor<WidePipeline::Accumulators>& accumulator) {
  return accumulator.parity * (kChunks - kSharedChunks) * kChunkColumns;
}

struct Shared {
  u8 room[STAGES * sizeof(WideStage)];
  SwizzledRows<kChunkColumns / 8> buffers[kEpilogueWarps];
  WidePipeline pipeline;

  __forceinline__ StageCursor<WideStage> first_stage() { return {room, pipeline.stages, TILE_N, STAGES}; }
};

// Runs `body(first_token, first_column)`. Pairs go down bands of tokens, so that those at work at one time
// share both operands in L2. The second block of a pair may be past the last token.
template <class Body>
__forceinline__ void for_each_tile(const Sizes& sizes, Body body) {
  constexpr u32 kBandHeight = 8;
  const u32 down = ceil_div<u32>(sizes.m, kPair * TILE_M);
  const u32 across = ceil_div<u32>(sizes.n, TILE_N);
#pragma unroll 1
  for (u32 item = blockIdx.x / kPair; item < down * across; item += gridDim.x / kPair) {
    const u32 top = item / (kBandHeight * across) * kBandHeight;
    const u32 height = min(down - top, kBandHeight);
    const u32 in_band = item - top * across;
    body(((top + in_band % height) * kPair + blockIdx.x % kPair) * TILE_M, in_band / height * TILE_N);
  }
}

__forceinline__ void load_tiles(const BlockScaledParams& p, Shared& shared) {
  const u32 half = blockIdx.x % kPair;
  auto stage = shared.first_stage();
  for_each_tile(p.sizes, [&](u32 first_token, u32 first_column) {
    const u32 weight_row = first_column + half * kPanelRows;
    const Run* const token_runs = runs_of(p.tokens, p.sizes, p.sizes.m, first_token);
    const Run* const weight_runs = runs_of(p.weights, p.sizes, p.sizes.n, weight_row);
#pragma unroll 1
    for (u32 k = 0; k < p.sizes.k; k += kStageK, stage.advance()) {
      stage.wait_empty();
      if (elect_one()) {
        const u32 runs = runs_in_stage(p.sizes, k);
        stage.expect(runs);
        tma_load<kPair>(stage->right[half * kPanelRows], p.weights.values, {k / 2, weight_row}, stage.full());
        load_runs<kPair>(stage->scales[1 + half], weight_runs + k / kRunK, runs, stage.full());
        tma_load(stage->left, p.tokens.values, {k / 2, first_token}, stage.full());
        load_runs(stage->scales[0], token_runs + k / kRunK, runs, stage.full());
      }
      __syncwarp();
    }
  });
  // The other block's last commits are asynchronous, so the cluster's barrier does not wait for them.
#pragma unroll 1
  for (u32 i = 0; i < STAGES; ++i, stage.advance()) stage.wait_empty();
}

// A thread holds a token's row, so the rows pass through shared memory and the warp writes along them.
struct EpilogueWarp {
  const BlockScaledParams& p;
  Shared& shared;
  u32 warp;
  u32 base;
  Finish finish{p.d, 1};
  Cursor<WidePipeline::Accumulators> accumulator{shared.pipeline.accumulators};

  __forceinline__ void store(const float (&values)[kChunkColumns], u32 first_token, u32 first_column) const {
    auto& buffer = shared.buffers[warp];
    const u32 lane = lane_index();
#pragma unroll
    for (u32 i = 0; i < kChunkColumns / 8; ++i) {
      const float* v = values + i * 8;
      buffer.piece(lane, i) = {finish.pair(v[0], v[1]), finish.pair(v[2], v[3]), finish.pair(v[4], v[5]),
                               finish.pair(v[6], v[7])};
    }
    __syncwarp();
    if (p.d.row_bytes % 16 == 0 && first_column + kChunkColumns <= p.sizes.n) {
#pragma unroll
      for (u32 step = 0; step < 32; step += 8) {
        const u32 row = step + lane / 4;
        u16* const to = element_at(p.d, first_token + row, first_column + lane % 4 * 8);
        if (first_token + row < p.sizes.m) *reinterpret_cast<uint4*>(to) = buffer.piece(row, lane % 4);
      }
    } else if (first_column + lane < p.sizes.n) {
#pragma unroll 1
      for (u32 row = 0; row < 32 && first_token + row < p.sizes.m; ++row) {
        *element_at(p.d, first_token + row, first_column + lane) =
            reinterpret_cast<const u16*>(&buffer.piece(row, lane / 8))[lane % 8];
      }
    }
    __syncwarp();
  }

  __forceinline__ void run(u32 first_token, u32 first_column) {
    const u32 sums = tcgen05::address_of(base, warp * 32, first_column_of(accumulator));
    const u32 first_chunk = accumulator.parity == 0 ? kChunks - kSharedChunks : 0;
    const auto column_at = [&](u32 step) { return (first_chunk + step) % kChunks * kChunkColumns; };
    float values[kSharedChunks][kChunkColumns];
    await_result(accumulator);
#pragma unroll
    for (u32 step = 0; step < kSharedChunks; ++step) tcgen05::load(sums + column_at(step), values[step]);
    hand_back(accumulator);
#pragma unroll
    for (u32 step = 0; step < kSharedChunks; ++step) {
      store(values[step], first_token + warp * 32, first_column + column_at(step));
    }
#pragma unroll 1
    for (u32 step = kSharedChunks; step < kChunks; ++step) {
      tcgen05::load(sums + column_at(step), values[0]);
      store(values[0], first_token + warp * 32, first_column + column_at(step));
    }
  }
};

INGOT_KERNEL(const __grid_constant__ BlockScaledParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  WidePipeline& pipeline = shared.pipeline;
  const u32 warp = warp_index();
  const u32 base = pipeline.start(p, launch, warp);
  if (warp == kLoader) {
    load_tiles(p, shared);
  } else if (warp == kMultiplier) {
    WidePipeline::Multiplier mma{
        p.sizes, shared.first_stage(), {pipeline.scale_sets}, {pipeline.accumulators}, base};
    for_each_tile(p.sizes, [&](u32, u32) { mma.multiply(first_column_of(mma.accumulator), 0, p.sizes.k); });
  } else {
    EpilogueWarp epilogue{p, shared, warp, base};
    for_each_tile(p.sizes, [&](u32 token, u32 column) { epilogue.run(token, column); });
  }
  pipeline.finish(warp, base);
}

}  // namespace ingot::kernels::mm_fp4
