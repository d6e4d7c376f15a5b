// The warp-specialised FP8 pipeline of Blackwell. The first warps drain TMEM, a quarter of its lanes each.
//
//   scheduler --queue--> all other warps
//   TMA producer --stages--> MMA warp --accumulators--> epilogue warps
//
// A mainloop adds the way of the scales, and what the MMA warp and the epilogue warps do.
//
// Config: Params, Rows, Epilogue, kTileM, kTileN, kStages, kCluster (1), kBoxRows, kTallBoxRows.
// Params: a, a_tall, b, n, k_blocks, and what the parts ask for.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/rows/columns.cuh"
#include "kernels/gemm/sm100/row_buffer.cuh"

namespace ingot::kernels::gemm::sm100 {

template <class C, Pairing kPairing, u32 kEpilogueWarps, u32 kAccumulators>
struct Fp8Pipeline {
  using Params = typename C::Params;
  using Items = Columns<C::kTileN, 1, C::Epilogue::kGated ? kPairing : Pairing::kNone>;

  enum Role : u32 { kScheduler = kEpilogueWarps, kTmaProducer, kScaleFetcher, kMmaIssuer, kWarps };
  static constexpr u32 kWeightBlocks = C::kTileN / kScaleBlock;
  static_assert(C::kCluster == 1);

  struct Stage {
    u8 tokens[C::kTileM][kScaleBlock];
    u8 weights[kWeightBlocks][kScaleBlock][kScaleBlock];
  };
  using Stages = Ring<Stage, C::kStages, 1024>;
  using Accumulators = Ring<InTensorMemory, kAccumulators>;

  Stages stages;
  Accumulators accumulators;
  // With a short K a tile is one stage, and the queue must reach past both rings.
  Ring<QueuedTile<C::kTileM>, C::kStages + kAccumulators + 2> queue;
  typename C::Rows rows;
  u32 tensor_memory;

  // The first of the `block`th 128 weight rows of a tile.
  static __forceinline__ u32 weight_row(const Params& p, const Tile& tile, u32 block) {
    return tile.first_column + block * (C::Epilogue::kGated ? p.n / 2 : kScaleBlock);
  }

  // Called by all threads, before the PDL wait.
  __forceinline__ void init(const Params& p, u32 warp) {
    C::Rows::prefetch(p);
    if (warp == 0) rows.init(kEpilogueWarps);
    if (warp == 1) stages.init(1, 1);
    if (warp == 2) accumulators.init(1, 32 * kEpilogueWarps);
    if (warp == 3) queue.init(32, 32 * (kWarps - 1));
    if (warp == kScheduler && elect_one()) {
      prefetch_tensor_map(p.b);
      prefetch_tensor_map(p.a);
      prefetch_tensor_map(p.a_tall);
    }
  }

  // Called by all threads, after the PDL wait: a predecessor that shares the SM may still be waiting for its
  // own columns. Returns the base of the block's TMEM, which products that run in turn may share.
  __forceinline__ u32 allocate(u32 warp) {
    __syncwarp();
    if (warp == 0) tcgen05::allocate(tensor_memory, kTensorColumns);
    sync_block();
    return from_lane(tensor_memory, 0);
  }

  // Called by all threads.
  static __forceinline__ void deallocate(u32 warp, u32 base) {
    sync_block();
    if (warp == 0) tcgen05::deallocate(base, kTensorColumns);
  }

  __forceinline__ void schedule(const Params& p, const LaunchState& launch) {
    rows.template schedule<C, Items>(p, launch, queue);
  }

  // Called by each epilogue warp before its first tile.
  __forceinline__ void check_rows(const Params& p, u32 warp) {
    rows.template check<C>(p, warp, kEpilogueWarps);
  }

  // Rows past the last live one's box keep what an earlier tile left, which affects only their own results.
  __forceinline__ void load_operands(const Params& p) {
    Cursor<Stages> stage{stages};
    for_each_tile(queue, [&](const Tile& queued, const u32*) {
      const Tile tile = queued;
      const bool tall = tile.rows > 2 * C::kBoxRows;
      const u32 box_rows = tall ? C::kTallBoxRows : C::kBoxRows;
      const u32 token_rows = (tile.rows + box_rows - 1) & -box_rows;
#pragma unroll 1
      for (u32 k = 0; k < p.k_blocks * kScaleBlock; k += kScaleBlock, stage.advance()) {
        stage.wait_empty();
        if (elect_one()) {
          stage.full().arrive_expecting((C::kTileN + token_rows) * kScaleBlock);
#pragma unroll
          for (u32 block = 0; block < kWeightBlocks; ++block) {
            tma_load(stage->weights[block], p.b, {k, weight_row(p, tile, block), tile.expert}, stage.full());
          }
#pragma unroll 1
          for (u32 row = 0; row < token_rows; row += box_rows) {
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

}  // namespace ingot::kernels::gemm::sm100
