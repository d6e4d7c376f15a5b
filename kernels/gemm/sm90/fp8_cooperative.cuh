// The FP8 mainloop for many rows per expert (prefill and dense).
//
// A tile is up to 192 rows of one expert by 128 columns, whatever the caller's alignment. Each of three
// consumer warpgroups takes a slab of 64 rows, if it is live, and they take turns on the tensor cores: while
// one multiplies, the others promote their products to FP32 or store. The blocks of a cluster take
// neighbouring columns of the same rows and share the activations by multicast, which is legal for any ids.
//
// If gated, one block of a pair takes 128 gate columns and the other their up columns. One block taking both
// in turn would read the activations twice, too far apart for L2 to keep them. The warps exchange their
// results through the rows of A in the tile's last stage, which leaves room for one more stage.
//
// Config: kBoxRows. Params: d, unless gated.
#pragma once

#include "kernels/common/wgmma.cuh"
#include "kernels/gemm/sm90/fp8_pipeline.cuh"
#include "kernels/gemm/sm90/paired_activation.cuh"

namespace ingot::kernels::gemm::sm90 {

// A consumer warp.
template <class C>
struct Cooperative {
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  static constexpr u32 kCluster = C::kCluster;
  static constexpr u32 kConsumers = kTileM / 16;
  static constexpr u32 kStoreBuffers = kTileN / kStoreColumns;
  static_assert(kConsumers == 12 && kTileN == kScaleBlock && (!Epilogue::kGated || kCluster == 2));

  struct Stage {
    u8 a[kTileM][kScaleBlock];
    u8 b[kTileN][kScaleBlock];
    alignas(16) float scales[kTileM];
    Mbarrier copied;  // the gathered rows

    static constexpr u32 kSharers = kCluster;
    static constexpr bool kWideScaleCopies = true;
    // A thread's two rows are 8 apart; their scales lie together.
    static constexpr u32 scale_index(u32 row) { return row / 16 * 16 + row % 8 * 2 + row / 8 % 2; }
    static constexpr u32 blocks(u32 /*rows*/) { return 1; }

    __forceinline__ u8* tokens(u32 /*block*/) { return a[0]; }

    __forceinline__ void load(const Params& p, Mbarrier& full, const Tile& tile, u32 k, bool gathered) {
      const u32 rows = gathered ? 0 : ceil_div<u32>(tile.rows, C::kBoxRows) * C::kBoxRows;
      const u32 passed_on = gathered ? (kSharers - 1) * RowShare<kSharers>(tile.rows).count : 0;
      full.arrive_expecting((kTileN + rows + passed_on) * kScaleBlock);
      // So few rows are all that their expert has, or its last. Its weights then leave L2 to the tokens.
      if (gathered && tile.rows <= kWgmmaM) {
        tma_load_once(b, p.b, {k, tile.first_column, tile.expert}, full);
      } else {
        tma_load(b, p.b, {k, tile.first_column, tile.expert}, full);
      }
#pragma unroll 1
      for (u32 row = blockIdx.x % kCluster * C::kBoxRows; row < rows; row += kCluster * C::kBoxRows) {
        tma_load<kCluster>(a[row], p.a, {k, tile.first_row + row}, full);
      }
    }
  };

  using Pipeline = Fp8Pipeline<C, Stage, kConsumers>;
  using Sum = float[kTileN / 2];

  struct Shared : Pipeline {
    StoreBuffer store_buffers[Epilogue::kGated ? 1 : kConsumers][kStoreBuffers];
    Exchange exchanges[kConsumers];

    __forceinline__ void init(const Params& p, u32 warp) {
      if (Epilogue::kGated && warp < kConsumers) exchanges[warp].init();
      Pipeline::init(p, warp);
    }
  };

  const Params& p;
  Shared& shared;
  u32 warp;
  Cursor<typename Pipeline::Stages> stage{shared.stages};
  WgmmaTile a{stage->a[warp / 4 * kWgmmaM]};
  WgmmaTile b{stage->b};
  // Shuffled, as the tiles' addresses are, to keep it in a register.
  u32 scale_pair = from_lane(warp * 8 + lane_index() / 4, lane_index());
  PairedActivation<C> paired{p, shared.exchanges[warp]};

  // If gated, it stays at the last stage.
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
      if (!Epilogue::kGated || left > 1) stage.template release<kCluster>();
#pragma unroll
      for (u32 i = 0; i < kTileN / 2; ++i) sum[i] = fmaf(product[i], i % 4 < 2 ? scale.x : scale.y, sum[i]);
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
    for (u32 piece = 0; piece < kTileN / 8; piece += 2) {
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
        stage.template release<kCluster>();
      }
      return;
    }
    Sum sum = {};
    multiply(sum);
    const u32 live_in_warp = from_lane(live[warp / 2] >> warp % 2 * 16 & 0xFFFF, 0);
    if constexpr (Epilogue::kGated) {
      sync_threads(1 + warp / 4, 128);  // the whole warpgroup's MMAs have read A
      if (live_in_warp != 0) {
        paired.finish(sum, tile, warp * kStoreRows, live_in_warp,
                      reinterpret_cast<StoreBuffer*>(stage->a)[warp]);
      }
      fence_shared_for_tma();
      stage.template release<kCluster>();
    } else if (live_in_warp != 0) {
      store(sum, tile, live_in_warp);
    }
  }

  __forceinline__ void finish() const { wait_tma_store_reads(); }
};

}  // namespace ingot::kernels::gemm::sm90
