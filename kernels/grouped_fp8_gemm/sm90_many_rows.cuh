// Grouped FP8 GEMM for many rows per expert (prefill and dense).
//
// A tile is up to 192 rows of one expert by 128 columns, whatever the caller's alignment. Each of three
// math warpgroups takes a slab of 64 rows, if it is live, and they take turns on the tensor cores: while
// one multiplies, the others scale their products or store. The blocks of a cluster take neighbouring
// columns of the same rows and share the activations by multicast, which is legal for any labels.
//
// With SWIGLU, one block of a pair takes 128 gate columns and the other their up columns. One block taking
// both in turn would read the activations twice, too far apart for L2 to keep them.
//
// Parameters: TILE_N (128), A_BOX_ROWS, STAGES, SWIGLU, TMA_STORE (without SWIGLU).
#pragma once

#include "kernels/common/fragment.cuh"
#include "kernels/common/wgmma.cuh"
#include "kernels/grouped_fp8_gemm/schedule.cuh"
#include "kernels/grouped_fp8_gemm/sm90_paired_swiglu.cuh"
#include "kernels/grouped_fp8_gemm/sm90_pipeline.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

static_assert(kMathWarps == 12 && TILE_N == kScaleBlock && (!SWIGLU || kCluster == 2));

using Items = Columns<TILE_N, kCluster, SWIGLU ? Pairing::kAcrossCluster : Pairing::kNone>;

constexpr u32 kTileRows = kMathWarps * 16;
constexpr u32 kStoreBuffers = TILE_N / kStoreColumns;

struct Stage {
  u8 a[kTileRows][kScaleBlock];
  u8 b[TILE_N][kScaleBlock];
  alignas(16) float scales[kTileRows];

  static constexpr u32 kSharers = kCluster;
  static constexpr bool kWideScaleCopies = true;
  // A thread's two rows are 8 apart; their scales lie together.
  static constexpr u32 scale_index(u32 row) { return row / 16 * 16 + row % 8 * 2 + row / 8 % 2; }
  static constexpr u32 blocks(u32 /*rows*/) { return 1; }
};

struct Shared : Pipeline<Stage, STAGES, kTileRows> {
  StoreBuffer store_buffers[kMathWarps][kStoreBuffers];
  Exchange exchanges[kMathWarps];
};

__forceinline__ void load_stage(const Params& p, Stage& stage, Mbarrier& full, const Tile& tile, u32 k) {
  const u32 rows = ceil_div<u32>(tile.rows, A_BOX_ROWS) * A_BOX_ROWS;
  full.arrive_expecting((TILE_N + rows) * kScaleBlock);
  tma_load(stage.b, p.b, {k, tile.first_column, tile.expert}, full);
#pragma unroll 1
  for (u32 row = blockIdx.x % kCluster * A_BOX_ROWS; row < rows; row += kCluster * A_BOX_ROWS) {
    tma_load<kCluster>(stage.a[row], p.a, {k, tile.first_row + row}, full);
  }
}

struct MathWarp {
  using Sum = float[TILE_N / 2];

  const Params& p;
  Shared& shared;
  u32 warp;
  Cursor<Shared::Stages> stage{shared.stages};
  WgmmaTile a{stage->a[warp / 4 * kWgmmaM]};
  WgmmaTile b{stage->b};
  // Shuffled, as the tiles' addresses are, to keep it in a register.
  u32 scale_pair = from_lane(warp * 8 + lane_index() / 4, lane_index());

  PairedSwiglu swiglu{p, shared.exchanges[warp], shared.store_buffers[warp]};

  __forceinline__ void multiply(Sum& sum) {
#pragma unroll 1
    for (u32 left = p.k_blocks; left > 0; --left) {
      stage.wait_full();
      Sum product;
      wgmma_begin();
#pragma unroll
      for (u32 k = 0; k < kScaleBlock; k += kWgmmaK) {
        wgmma_e4m3(product, a.descriptor(stage.offset + k / 16), b.descriptor(stage.offset + k / 16), k != 0);
      }
      wgmma_commit();

      const float2 scale = reinterpret_cast<const float2*>(stage->scales)[scale_pair];
      wgmma_wait(product);
      stage.release<kCluster>();
#pragma unroll
      for (u32 i = 0; i < TILE_N / 2; ++i) sum[i] = fmaf(product[i], i % 4 < 2 ? scale.x : scale.y, sum[i]);
    }
  }

  // Each warp stores its own 16 rows, with no barrier among warps: by TMA if all are live, and row by
  // row at the end of a run.
  __forceinline__ void store(const Sum& sum, const Tile& tile, u32 live) {
    const u32 lane = lane_index();
    const u32 first_row = tile.first_row + warp * kStoreRows;
    auto& buffers = shared.store_buffers[warp];
    wait_tma_store_reads();
    __syncwarp();
#pragma unroll
    for (u32 piece = 0; piece < TILE_N / 8; piece += 2) {
      const float* d = sum + piece * 4;
      store_fragments(&buffers[piece / 8].piece(lane % 16, piece % 8 + lane / 16), pack_bf16(d[0], d[1]),
                      pack_bf16(d[2], d[3]), pack_bf16(d[4], d[5]), pack_bf16(d[6], d[7]));
    }
    fence_shared_for_tma();
    __syncwarp();
    if (live == 0xFFFF) {
      if (elect_one()) {
#pragma unroll
        for (u32 i = 0; i < kStoreBuffers; ++i) {
          tma_store(p.d, {tile.first_column + i * kStoreColumns, first_row}, &buffers[i]);
        }
        commit_tma_stores();
      }
    } else if (const u32 column = tile.first_column + lane % 16 * 8; column < p.n) {
#pragma unroll 1
      for (u32 row = lane / 16; live >> row != 0; row += 2) {
        if (live >> row & 1) {
          output_at<uint4>(p, first_row + row, column * 2) = buffers[lane / 8 % 2].piece(row, lane % 8);
        }
      }
    }
  }

  __forceinline__ void run(const Tile& tile, const u32* live) {
    if (from_lane(tile.rows, 0) <= warp / 4 * kWgmmaM) {
#pragma unroll 1
      for (u32 left = p.k_blocks; left > 0; --left) {
        stage.wait_full();
        stage.release<kCluster>();
      }
      return;
    }
    Sum sum = {};
    multiply(sum);
    const u32 live_in_warp = from_lane(live[warp / 2] >> warp % 2 * 16 & 0xFFFF, 0);
    if (live_in_warp == 0) return;
    if constexpr (SWIGLU) {
      swiglu.finish(sum, tile, warp * kStoreRows, live_in_warp);
    } else {
      store(sum, tile, live_in_warp);
    }
  }
};

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  if (SWIGLU && warp < kMathWarps) shared.exchanges[warp].init();
  shared.start(p, launch, warp);
  if (warp >= kMathWarps) {
    shrink_registers<56>();
    shared.serve(
        p, launch, warp,
        [&] {
          schedule<Items>(p, launch, shared, [&](auto& writer) { return schedule_runs<Items>(p, writer); });
        },
        [&](Stage& stage, Mbarrier& full, const Tile& tile, u32 k) { load_stage(p, stage, full, tile, k); });
  } else {
    grow_registers<152>();
    shared.screen.read(p, warp, kMathWarps);
    MathWarp math{p, shared, warp};
    for_each_tile(shared.queue, [&](const Tile& tile, const u32* live) { math.run(tile, live); });
    wait_tma_store_reads();
    if constexpr (SWIGLU) math.swiglu.outlive_twin();
  }
}

}  // namespace ingot::kernels::grouped_fp8_gemm
