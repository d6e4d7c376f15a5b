// Hopper's warp-specialised FP8 pipeline: four producer warps feed the consumer warps through three rings.
//
//   scheduler --queue--> all other warps
//   scale fetcher --chunks--> scale combiner --stages--> consumers
//   TMA producer ----------------------------stages--> consumers
//
// Where the rows are gathered, the TMA producer copies them with cp.async, and the combiner waits for them
// and fences them for wgmma, so the consumers see no difference.
//
// Config: Params, Rows, Epilogue, kTileM, kTileN, kStages, kCluster, and what the mainloop asks for.
// Params: a, b, k_blocks, gather if gated, and what the parts ask for.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/rows/columns.cuh"
#include "kernels/gemm/sm90/gather.cuh"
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
    if (gathers(p) && warp == kTmaProducer && elect_one()) {
#pragma unroll
      for (auto& slot : stages.slots) slot.data.copied.init(32);
    }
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
      // NOLINTNEXTLINE(bugprone-branch-clone): they differ if gated
      gathers(p) ? load_operands<C::Epilogue::kGated>(p) : load_operands<false>(p);
    } else if (warp == kScaleFetcher) {
      fetch_scales(
          p, launch, runs, queue, chunks, [](const Tile& tile) { return tile; }, 0);
    } else {
      combine_scales(p, runs, queue, chunks, stages, [&](const Tile& tile, const Cursor<Stages>& stage) {
        if (gathers(p)) receive_rows(tile, stage);
      });
    }
  }

  // Called by each consumer warp before its first tile.
  __forceinline__ void check_rows(const Params& p, u32 warp) { rows.template check<C>(p, warp, kConsumers); }

 private:
  static __forceinline__ bool gathers(const Params& p) { return gathered_rows<C>(p) != nullptr; }

  template <bool kGathers>
  __forceinline__ void load_operands(const Params& p) {
    Cursor<Stages> stage{stages};
    for_each_tile(queue, [&](const Tile& queued, const u32*) {
      const Tile tile = queued;
      const auto for_each_stage = [&](auto gather) {
#pragma unroll 1
        for (u32 block = 0; block < p.k_blocks; block += Stage::blocks(tile.rows)) {
          stage.wait_empty();
          if (elect_one()) stage->load(p, stage.full(), tile, block * kScaleBlock, kGathers);
          __syncwarp();
          gather(block);
          stage.advance();
        }
      };
      if constexpr (kGathers) {
        const RowGatherer<C::kTileM, Stage::kSharers> gatherer(p.gather, tile);
        for_each_stage([&](u32 first_block) {
#pragma unroll 1
          for (u32 block = 0; block < Stage::blocks(tile.rows); ++block)
            gatherer.copy(stage->tokens(block), (first_block + block) * kScaleBlock);
          stage->copied.arrive_after_copies();
        });
      } else {
        for_each_stage([](u32) {});
      }
    });
    if constexpr (Stage::kSharers > 1) drain(stage, C::kStages);
    if constexpr (kGathers) wait_async_copies();
  }

  static __forceinline__ void receive_rows(const Tile& tile, const Cursor<Stages>& stage) {
    const RowShare<Stage::kSharers> share(tile.rows);
    stage->copied.wait(stage.parity);
    fence_shared_for_tma();
    if (Stage::kSharers == 2 && elect_one()) {
      copy_to_block(1 - blockIdx.x % 2, stage->tokens(0) + share.first * kScaleBlock,
                    share.count * kScaleBlock, stage.full());
    }
  }
};

}  // namespace ingot::kernels::gemm::sm90
