// Hopper's warp-specialised FP8 pipeline: four producer warps feed the consumer warps through three rings.
//
//   scheduler --queue--> all other warps
//   scale fetcher --chunks--> scale combiner --stages--> consumers
//   TMA producer ----------------------------stages--> consumers
//
// Config: Params, Rows, Epilogue, kTileM, kTileN, kStages, kCluster, and what the mainloop asks for.
// Params: a, b, k_blocks, and what the parts ask for.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/rows/columns.cuh"
#include "kernels/gemm/weights/fp8_scales.cuh"

namespace ingot::kernels::gemm::sm90 {

// The rings in shared memory, and the producer warps. A mainloop adds its own buffers.
template <class C, class Stage, u32 kConsumerWarps>
struct Fp8Pipeline {
  using Params = typename C::Params;
  using Stages = Ring<Stage, C::kStages, 1024>;
  using Items = BlockColumns<C::kTileN, C::kCluster, C::Epilogue::kGated>;

  static constexpr u32 kConsumers = kConsumerWarps;
  enum Role : u32 { kScheduler = kConsumers, kTmaProducer, kScaleFetcher, kScaleCombiner, kWarps };
  static constexpr u32 kChunks = 2;

  Stages stages;
  Ring<ScaleChunk<C::kTileM>, kChunks> chunks;
  // With a short K a tile is one stage and one chunk, and the queue must reach past both rings.
  Ring<QueuedTile<C::kTileM>, C::kStages + kChunks + 2> queue;
  typename C::Rows rows;

  // Called by all threads, before the PDL wait.
  __forceinline__ void init(const Params& p, u32 warp) {
    C::Rows::prefetch(p);
    // A stage is filled by the combiner's lanes and the TMA producer's one.
    if (warp == 0) stages.init(32 + 1, kConsumers * (32 + Stage::kSharers - 1));
    if (warp == 1) chunks.init(32, 32);
    if (warp == 2) queue.init(32, 32 * (kWarps - 1));
    if (warp == kScheduler) rows.init(kConsumers);
    __syncwarp();
    if constexpr (C::kCluster > 1) {
      sync_cluster();
    } else {
      __syncthreads();
    }
    if (warp == kTmaProducer && elect_one()) {
      prefetch_tensor_map(p.b);
      prefetch_tensor_map(p.a);
    }
  }

  __forceinline__ void produce(const Params& p, const LaunchState& launch, u32 warp) {
    // Where memory is the limit, wide copies gain nothing and only lengthen the compile.
    const ScaleRuns runs = Stage::kWideScaleCopies ? p.a_scale_runs : ScaleRuns::kNone;
    if (warp == kScheduler) {
      rows.template schedule<C, Items>(p, launch, queue);
    } else if (warp == kTmaProducer) {
      load_operands(p);
    } else if (warp == kScaleFetcher) {
      fetch_scales(
          p, launch, runs, queue, chunks, [](const Tile& tile) { return tile; }, 0);
    } else {
      combine_scales(p, runs, queue, chunks, stages);
    }
  }

  // Called by each consumer warp before its first tile.
  __forceinline__ void check_rows(const Params& p, u32 warp) { rows.template check<C>(p, warp, kConsumers); }

 private:
  __forceinline__ void load_operands(const Params& p) {
    Cursor<Stages> stage{stages};
    for_each_tile(queue, [&](const Tile& queued, const u32*) {
      const Tile tile = queued;
#pragma unroll 1
      for (u32 block = 0; block < p.k_blocks; block += Stage::blocks(tile.rows)) {
        stage.wait_empty();
        if (elect_one()) stage->load(p, stage.full(), tile, block * kScaleBlock);
        __syncwarp();
        stage.advance();
      }
    });
    if constexpr (Stage::kSharers > 1) drain(stage, C::kStages);
  }
};

}  // namespace ingot::kernels::gemm::sm90
