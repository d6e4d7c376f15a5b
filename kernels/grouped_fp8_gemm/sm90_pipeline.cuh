// What the Hopper programs share: four service warps that feed the math warps through three rings.
//
//   scheduler --queue--> all other warps
//   scale fetcher --chunks--> scale combiner --stages--> math warps
//   operand loader (TMA) --------------------stages--> math warps
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/grouped_fp8_gemm/output.cuh"
#include "kernels/grouped_fp8_gemm/scales.cuh"
#include "kernels/grouped_fp8_gemm/screen.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

constexpr u32 kCluster = INGOT_CLUSTER;
constexpr u32 kMathWarps = INGOT_THREADS / 32 - 4;

template <class Stage, u32 kStages, u32 kTileRows>
struct Pipeline {
  static constexpr u32 kChunks = 2;
  using Stages = Ring<Stage, kStages, 1024>;

  Stages stages;
  Ring<ScaleChunk<kTileRows>, kChunks> chunks;
  // With a short K a tile is one stage and one chunk, and the queue must reach past both rings.
  Ring<QueuedTile<kTileRows>, kStages + kChunks + 2> queue;
  LabelScreen screen;

  // Called by all threads. Global memory may be used once it returns.
  __forceinline__ void start(const Params& p, const LaunchState& launch, u32 warp) {
    prefetch_labels(p);
    // A stage is filled by the combiner's lanes and the loader's one.
    if (warp == 0) stages.init(32 + 1, kMathWarps * (32 + Stage::kSharers - 1));
    if (warp == 1) chunks.init(32, 32);
    if (warp == 2) queue.init(32, 32 * (kMathWarps + 3));
    if (warp == kMathWarps) screen.init(kMathWarps);
    __syncwarp();
    if constexpr (kCluster > 1) {
      sync_cluster();
    } else {
      __syncthreads();
    }
    if (warp == kMathWarps + 1 && elect_one()) {
      prefetch_tensor_map(p.b);
      prefetch_tensor_map(p.a);
    }
    join_stream_order(launch);
  }

  // Called by the service warps. One thread runs `load(stage, barrier, tile, k)` to start a stage's copies.
  template <class Schedule, class Load>
  __forceinline__ void serve(const Params& p, const LaunchState& launch, u32 warp, Schedule schedule,
                             Load load) {
    // Where memory is the limit, wide copies gain nothing and only lengthen the compile.
    const ScaleRuns runs = Stage::kWideScaleCopies ? p.a_scale_runs : ScaleRuns::kNone;
    if (warp == kMathWarps) {
      schedule();
    } else if (warp == kMathWarps + 1) {
      load_operands(p, load);
    } else if (warp == kMathWarps + 2) {
      fetch_scales(p, launch, runs, queue, chunks);
    } else {
      combine_scales(p, runs, queue, chunks, stages);
    }
  }

 private:
  template <class Load>
  __forceinline__ void load_operands(const Params& p, Load load) {
    Cursor<Stages> stage{stages};
    for_each_tile(queue, [&](const Tile& queued, const u32*) {
      const Tile tile = queued;
#pragma unroll 1
      for (u32 block = 0; block < p.k_blocks; block += Stage::blocks(tile.rows)) {
        stage.wait_empty();
        if (elect_one()) load(stage.slot().data, stage.full(), tile, block * kScaleBlock);
        __syncwarp();
        stage.advance();
      }
    });
    if constexpr (Stage::kSharers > 1) {
      // This block must outlive its neighbours' last arrivals on its barriers.
#pragma unroll 1
      for (u32 i = 0; i < kStages; ++i, stage.advance()) stage.wait_empty();
    }
  }
};

}  // namespace ingot::kernels::grouped_fp8_gemm
