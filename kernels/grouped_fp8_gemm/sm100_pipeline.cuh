// What the Blackwell programs share. The first warps drain tensor memory, a quarter of its lanes each.
//
//   scheduler --queue--> all other warps
//   operand loader (TMA) --stages--> MMA warp --accumulators--> epilogue warps
//
// Parameters: TILE_N, A_BOX_ROWS, A_TALL_ROWS (the tile's height), STAGES, SWIGLU, and RUN_ROWS: at every how
// many rows the expert may change, or 0 to go by the call's alignment.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/common/tensor_memory.cuh"
#include "kernels/grouped_fp8_gemm/schedule.cuh"
#include "kernels/grouped_fp8_gemm/sm100_epilogue.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

static_assert(INGOT_CLUSTER == 1);

constexpr u32 kTileRows = A_TALL_ROWS;
constexpr u32 kWeightBlocks = TILE_N / kScaleBlock;

struct Stage {
  u8 tokens[kTileRows][kScaleBlock];
  u8 weights[kWeightBlocks][kScaleBlock][kScaleBlock];
};

// The first of the `block`th 128 weight rows of a tile.
__forceinline__ u32 weight_row(const Params& p, const Tile& tile, u32 block) {
  return tile.first_column + block * (SWIGLU ? p.n / 2 : kScaleBlock);
}

__forceinline__ u32 run_rows(const Params& p) {
  return RUN_ROWS != 0 ? RUN_ROWS : p.alignment % kTileRows == 0 ? kTileRows : 32;
}

template <u32 kEpilogueWarps, u32 kAccumulators>
struct Pipeline {
  using Stages = Ring<Stage, STAGES, 1024>;
  using Accumulators = Ring<InTensorMemory, kAccumulators>;

  Stages stages;
  Accumulators accumulators;
  // With a short K a tile is one stage, and the queue must reach past both rings.
  Ring<QueuedTile<kTileRows>, STAGES + kAccumulators + 2> queue;
  LabelScreen screen;
  u32 tensor_memory;

  // Called by all threads, after any other ring's init. Returns the base of the block's tensor memory.
  // Global memory may be used from then on.
  __forceinline__ u32 start(const Params& p, const LaunchState& launch, u32 warp) {
    prefetch_labels(p);
    if (warp == 0) screen.init(kEpilogueWarps);
    if (warp == 1) stages.init(1, 1);
    if (warp == 2) accumulators.init(1, 32 * kEpilogueWarps);
    if (warp == 3) queue.init(32, INGOT_THREADS - 32);
    if (warp == kEpilogueWarps && elect_one()) {
      prefetch_tensor_map(p.b);
      prefetch_tensor_map(p.a);
      prefetch_tensor_map(p.a_tall);
    }
    join_stream_order(launch);
    // Not before: a predecessor that shares the SM may still be waiting for its own columns.
    __syncwarp();
    if (warp == 0) tcgen05::allocate(tensor_memory, kTensorColumns);
    sync_block();
    return from_lane(tensor_memory, 0);
  }

  // Called by all threads.
  __forceinline__ void finish(u32 warp, u32 base) {
    sync_block();
    if (warp == 0) tcgen05::deallocate(base, kTensorColumns);
  }

  // Rows past the last live one's box keep what an earlier tile left, and spoil only their own results.
  __forceinline__ void load_operands(const Params& p) {
    Cursor<Stages> stage{stages};
    for_each_tile(queue, [&](const Tile& queued, const u32*) {
      const Tile tile = queued;
      const bool tall = tile.rows > 2 * A_BOX_ROWS;
      const u32 box_rows = tall ? kTileRows : A_BOX_ROWS;
      const u32 rows = (tile.rows + box_rows - 1) & -box_rows;
#pragma unroll 1
      for (u32 k = 0; k < p.k_blocks * kScaleBlock; k += kScaleBlock, stage.advance()) {
        stage.wait_empty();
        if (elect_one()) {
          stage.full().arrive_expecting((TILE_N + rows) * kScaleBlock);
#pragma unroll
          for (u32 block = 0; block < kWeightBlocks; ++block) {
            tma_load(stage->weights[block], p.b, {k, weight_row(p, tile, block), tile.expert}, stage.full());
          }
#pragma unroll 1
          for (u32 row = 0; row < rows; row += box_rows) {
            tma_load(stage->tokens[row], tall ? p.a_tall : p.a, {k, tile.first_row + row}, stage.full());
          }
        }
        __syncwarp();
      }
    });
  }

 private:
  static __forceinline__ void sync_block() {
    __syncwarp();
    tcgen05::fence_before_sync();
    __syncthreads();
    tcgen05::fence_after_sync();
  }
};

// The MMA warp's view of the stages.
template <class Stages>
struct Operands {
  Cursor<Stages> stage;
  u64 tokens = tcgen05::tile_descriptor(shared_address(stage->tokens));
  u64 weights = tcgen05::tile_descriptor(shared_address(stage->weights));

  // Runs `multiply(tokens, weights, step)` on each step of the next K block. The stage is freed when those
  // MMAs have finished.
  template <class Multiply>
  __forceinline__ void consume(Multiply multiply) {
    stage.wait_full();
    tcgen05::fence_after_sync();
#pragma unroll
    for (u32 step = 0; step < kScaleBlock / tcgen05::kMmaK; ++step) {
      const u32 offset = stage.offset + step * tcgen05::kMmaK / 16;
      multiply(tokens + offset, weights + offset, step);
    }
    tcgen05::commit(stage.slot().empty);
    stage.advance();
  }
};

}  // namespace ingot::kernels::grouped_fp8_gemm
