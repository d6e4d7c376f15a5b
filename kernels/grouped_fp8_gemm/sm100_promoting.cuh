// Grouped FP8 GEMM on Blackwell with FP32 scales of any value. The tensor cores can apply only powers of
// two, so each K block's product goes to an accumulator of its own, and eight warps scale and sum those in
// registers, 64 columns of a row for each thread, while the next three are multiplied.
//
// With SWIGLU, a block takes 128 gate columns and then their up columns, and keeps the gate in registers.
#pragma once

#include "kernels/grouped_fp8_gemm/scales.cuh"
#include "kernels/grouped_fp8_gemm/sm100_pipeline.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

using Items = Columns<TILE_N, 1, SWIGLU ? Pairing::kInTurn : Pairing::kNone>;

constexpr u32 kSumWarps = 8;
enum Role : u32 { kScheduler = kSumWarps, kLoader, kScaleFetcher, kMultiplier, kWarps };
static_assert(INGOT_THREADS == kWarps * 32 && TILE_N == kScaleBlock && kTileRows == tcgen05::kLanes);

struct Shared : Pipeline<kSumWarps, kTensorColumns / TILE_N> {
  using Chunks = Ring<ScaleChunk<kTileRows>, 2>;

  Chunks chunks;
  RowBuffer<4> buffers[kSumWarps];
};

__forceinline__ void multiply_tiles(const Params& p, Shared& shared, u32 base) {
  constexpr u32 kInstruction = tcgen05::plain_instruction(tcgen05::kLanes, TILE_N);
  Operands<Shared::Stages> operands{{shared.stages}};
  Cursor<Shared::Accumulators> accumulator{shared.accumulators};
  for_each_tile(shared.queue, [&](const Tile&, const u32*) {
#pragma unroll 1
    for (u32 left = p.k_blocks; left > 0; --left, accumulator.advance()) {
      const u32 product = base + accumulator.index() * TILE_N;
      accumulator.wait_empty();
      operands.consume([&](u64 tokens, u64 weights, u32 step) {
        tcgen05::multiply(product, tokens, weights, kInstruction, step > 0);
      });
      tcgen05::commit(accumulator.full());
    }
  });
}

struct SumWarp {
  using Sum = float[2][32];

  const Params& p;
  Shared& shared;
  u32 warp;
  u32 base;
  u32 first_row = warp % 4 * 32;
  u32 first_column = warp / 4 * 64;
  Cursor<Shared::Accumulators> accumulator{shared.accumulators};
  Cursor<Shared::Chunks> chunk{shared.chunks};
  u32 pairs[32] = {};  // the gate, and then the SwiGLU

  __forceinline__ void accumulate(Sum& sum, bool any_live) {
#pragma unroll 1
    for (u32 block = 0; block < p.k_blocks; ++block) {
      const u32 in_chunk = block % kChunkBlocks;
      if (in_chunk == 0) chunk.wait_full();
      const float factor = chunk->factor(p, first_row + lane_index(), in_chunk);
      if (in_chunk == kChunkBlocks - 1 || block + 1 == p.k_blocks) chunk.release();
      const u32 product = tcgen05::address_of(base, first_row, accumulator.index() * TILE_N + first_column);
      await_result(accumulator);
      if (!any_live) {
        hand_back(accumulator);
        continue;
      }
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        float values[32];
        tcgen05::load(product + half * 32, values);
        if (half == 1) hand_back(accumulator);
#pragma unroll
        for (u32 i = 0; i < 32; ++i) sum[half][i] = fmaf(values[i], factor, sum[half][i]);
      }
    }
  }

  // The two warps that share rows swap their largest magnitudes through their buffers.
  __forceinline__ float largest_in_row(u32 magnitudes) const {
    const u32 barrier = 1 + warp % 4;
    const auto slot = [&](u32 of_warp) {
      return reinterpret_cast<u32*>(&shared.buffers[of_warp]) + lane_index();
    };
    *slot(warp) = magnitudes;
    sync_threads(barrier, 64);
    const u32 others = *slot(warp ^ 4);
    sync_threads(barrier, 64);
    return largest_magnitude(larger_magnitudes(magnitudes, others));
  }

  __forceinline__ void run(const Tile& tile, const u32* all_live) {
    const u32 live = from_lane(all_live[warp % 4], 0);
    Sum sum = {};
    accumulate(sum, live != 0);
    if (live == 0) return;
    auto& buffer = shared.buffers[warp];
    if constexpr (!SWIGLU) {
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        buffer.put_bf16(0, sum[half]);
        buffer.flush(p, tile.first_row + first_row, live, (tile.first_column + first_column + half * 32) * 2,
                     p.n * 2);
      }
    } else if (from_lane(tile.first_column, 0) < p.n / 2) {
      round_to_pairs(sum[0], pairs);
      round_to_pairs(sum[1], pairs + 16);
    } else {
      u32 magnitudes = 0;
      activate(pairs, sum[0], magnitudes);
      activate(pairs + 16, sum[1], magnitudes);
      const GroupScale scale(largest_in_row(magnitudes), p.packed);
      const u32 column = tile.first_column - p.n / 2;
      if (first_column == 0 && (live >> lane_index() & 1))
        store_output_scale(p, tile, threadIdx.x, column / kScaleBlock, scale);
      buffer.put_e4m3(0, pairs, scale);
      buffer.flush(p, tile.first_row + first_row, live, column + first_column, p.n / 2);
    }
  }
};

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  if (warp == kScaleFetcher) shared.chunks.init(32, 32 * kSumWarps);
  const u32 base = shared.start(p, launch, warp);

  if (warp == kScheduler) {
    schedule<Items>(p, launch, shared, [&](auto& writer) {
      return schedule_spans<Items>(p, writer, run_rows(p), [&](u32 row) -> u32 { return p.labels[row]; });
    });
  } else if (warp == kLoader) {
    shared.load_operands(p);
  } else if (warp == kScaleFetcher) {
    fetch_scales(p, launch, p.a_scale_runs, shared.queue, shared.chunks);
  } else if (warp == kMultiplier) {
    multiply_tiles(p, shared, base);
  } else {
    shared.screen.read(p, warp, kSumWarps);
    SumWarp sums{p, shared, warp, base};
    for_each_tile(shared.queue, [&](const Tile& tile, const u32* live) { sums.run(tile, live); });
  }
  shared.finish(warp, base);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
