// The FP8 mainloop for few rows per expert (decode), where the time is the reading of the weights.
//
// Swap-AB: 64 weight rows are the MMA's M, and the tokens its N, 32 or 128 wide as the tile needs. So the
// work is cut finely enough to fill the SMs, and a crowded expert still takes only one pass over its weights
// for each 128 rows.
//
// If gated, the blocks of a cluster take the gate and up columns of one group of the output, and send each
// token's results through DSMEM to the block that quantises it.
//
// Config: kTileN (64 for each consumer warpgroup), kBoxRows, kTallBoxRows. Params: a_tall.
#pragma once

#include "kernels/common/wgmma.cuh"
#include "kernels/gemm/epilogues/fp8.cuh"
#include "kernels/gemm/sm90/fp8_pipeline.cuh"

namespace ingot::kernels::gemm::sm90 {

// A consumer warp.
template <class C>
struct SwapAb {
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  static constexpr u32 kCluster = C::kCluster;
  static constexpr u32 kConsumers = kTileN / 16;
  static_assert(kTileM == 128 && kScaleBlock % kTileN == 0 &&
                kCluster == (Epilogue::kGated ? 2 * kScaleBlock / kTileN : 1));

  static constexpr u32 kThinRows = 32;
  static constexpr u32 kWeightBytes = kTileN * kScaleBlock;
  static constexpr u32 kThinBlockBytes = kWeightBytes + kThinRows * kScaleBlock;

  // One K block of a crowded tile, or two of a thin one: each the weights, then the tokens.
  struct Stage {
    u8 operands[2 * kThinBlockBytes];
    alignas(16) float scales[kTileM];  // with two blocks, the second's start halfway
    Mbarrier copied;                   // the gathered rows

    static constexpr u32 kSharers = 1;
    static constexpr bool kWideScaleCopies = false;
    static constexpr u32 scale_index(u32 row) { return row; }
    static constexpr u32 blocks(u32 rows) { return rows <= kThinRows ? 2 : 1; }

    __forceinline__ u8* tokens(u32 block) { return operands + block * kThinBlockBytes + kWeightBytes; }

    // A block past the end of K arrives as zeros.
    __forceinline__ void load(const Params& p, Mbarrier& full, const Tile& tile, u32 first_k, bool gathered) {
      const u32 count = blocks(tile.rows);
      // Short boxes read less padding, but each copy takes time to issue.
      const bool tall = tile.rows > 2 * C::kBoxRows;
      const u32 box_rows = tall ? C::kTallBoxRows : C::kBoxRows;
      const u32 rows = gathered ? 0 : (tile.rows + box_rows - 1) & -box_rows;
      full.arrive_expecting(count * (kWeightBytes + rows * kScaleBlock));
#pragma unroll 1
      for (u32 block = 0; block < count; ++block) {
        u8* const weights = operands + block * kThinBlockBytes;
        const u32 k = first_k + block * kScaleBlock;
        tma_load_once(weights, p.b, {k, tile.first_column, tile.expert}, full);
#pragma unroll 1
        for (u32 row = 0; row < rows; row += box_rows) {
          tma_load(weights + kWeightBytes + row * kScaleBlock, tall ? p.a_tall : p.a,
                   {k, tile.first_row + row}, full);
        }
      }
    }
  };
  static_assert(kWeightBytes + kTileM * kScaleBlock <= sizeof(Stage::operands));

  // For every kCluster-th token: its gate, then its up columns, eight to a piece.
  struct Inbox {
    uint4 pieces[Epilogue::kGated ? kTileM / kCluster : 1][2 * kScaleBlock / 8];
  };

  using Pipeline = Fp8Pipeline<C, Stage, kConsumers>;

  struct Shared : Pipeline {
    Ring<Inbox, 1> inbox;
    // Each warp's 16 columns of the output, as [half of the columns][token].
    uint4 columns[kConsumers][2][kTileM];

    __forceinline__ void init(const Params& p, u32 warp) {
      if (Epilogue::kGated && warp == 3) inbox.init(1, kCluster * kConsumers);
      Pipeline::init(p, warp);
    }
  };

  const Params& p;
  Shared& shared;
  u32 warp;
  Cursor<typename Pipeline::Stages> stage{shared.stages};
  Cursor<Ring<Inbox, 1>> inbox{shared.inbox};
  WgmmaTile weights{stage->operands + warp / 4 * kWgmmaM * kScaleBlock};
  WgmmaTile tokens{stage->operands + kWeightBytes};

  template <u32 kRows>
  __forceinline__ void accumulate_stage(float (&sum)[kRows / 2]) {
    constexpr u32 kBlocks = Stage::blocks(kRows);
    float product[kBlocks][kRows / 2];
    stage.wait_full();
    wgmma_begin();
#pragma unroll
    for (u32 k = 0; k < kScaleBlock; k += kWgmmaK) {
#pragma unroll
      for (u32 block = 0; block < kBlocks; ++block) {
        const u32 offset = stage.offset + (block * kThinBlockBytes + k) / 16;
        wgmma_e4m3(product[block], weights.descriptor(offset), tokens.descriptor(offset), k != 0);
      }
    }
    wgmma_commit();
#pragma unroll
    for (u32 block = 0; block < kBlocks; ++block) {
      wgmma_wait(product[block]);
      const auto* scales =
          reinterpret_cast<const float2*>(stage->scales + block * kTileM / 2) + lane_index() % 4;
#pragma unroll
      for (u32 i = 0; i < kRows / 2; i += 4) {
        const float2 scale = scales[i];
        sum[i] = fmaf(product[block][i], scale.x, sum[i]);
        sum[i + 1] = fmaf(product[block][i + 1], scale.y, sum[i + 1]);
        sum[i + 2] = fmaf(product[block][i + 2], scale.x, sum[i + 2]);
        sum[i + 3] = fmaf(product[block][i + 3], scale.y, sum[i + 3]);
      }
    }
    stage.release();
  }

  // Leaves the tile's result in shared.columns.
  template <u32 kRows>
  __forceinline__ void multiply() {
    float sum[kRows / 2] = {};
#pragma unroll 1
    for (u32 block = 0; block < p.k_blocks; block += Stage::blocks(kRows)) accumulate_stage<kRows>(sum);

    const u32 lane = lane_index();
    uint4* const token = &shared.columns[warp][lane / 8 % 2][lane / 16 * 8 + lane % 8];
#pragma unroll
    for (u32 row = 0; row < kRows; row += 16) {
      const float* d = sum + row / 2;
      store_transposed_fragments(token + row, pack_bf16(d[0], d[1]), pack_bf16(d[2], d[3]),
                                 pack_bf16(d[4], d[5]), pack_bf16(d[6], d[7]));
    }
  }

  __forceinline__ void store(const Tile& tile, const u32* live, u32 rows) {
    // Two lanes write one whole memory sector.
    const u32 half = lane_index() % 2;
    const u32 column = tile.first_column + warp * 16 + half * 8;
#pragma unroll 1
    for (u32 row = lane_index() / 2; row < rows; row += 16) {
      if (column < p.n && is_live(live, row)) {
        output_at<uint4>(p, tile.first_row + row, column * 2) = shared.columns[warp][half][row];
      }
    }
  }

  __forceinline__ void activate_and_store(const Tile& tile, const u32* live, u32 rows) {
    const u32 lane = lane_index();
    const u32 rank = blockIdx.x % kCluster;
    const u32 own_rows = (rows + kCluster - 1 - rank) / kCluster;
    inbox.wait_empty();
    if (threadIdx.x == 0) inbox.full().arrive_expecting(own_rows * sizeof(inbox->pieces[0]));
#pragma unroll 1
    for (u32 row = lane / 2; row < rows; row += 16) {
      send_to_block(row % kCluster, &inbox->pieces[row / kCluster][(rank * kConsumers + warp) * 2 + lane % 2],
                    shared.columns[warp][lane % 2][row], inbox.full());
    }
    inbox.wait_full();

    const u32 block = tile.first_column % (p.n / 2) / kScaleBlock;
#pragma unroll 1
    for (u32 pair = warp * 2; pair < own_rows; pair += kConsumers * 2) {
      const uint4* const pieces = inbox->pieces[pair + lane / 16] + lane % 16;
      const uint4 values = Epilogue::activate(p, pieces[0], pieces[16]);
      const GroupScale scale(largest_in_half_warp(values), p.packed);
      const u32 row = (pair + lane / 16) * kCluster + rank;
      if (!is_live(live, row)) continue;
      output_at<uint2>(p, tile.first_row + row, block * kScaleBlock + lane % 16 * 8) = {
          scale.quantize(values.x, values.y), scale.quantize(values.z, values.w)};
      if (lane % 16 == 0) Epilogue::store_scale(p, tile, row, block, scale);
    }
    __syncwarp();
    if (lane < kCluster) inbox.slot().empty.arrive_in_block(lane);
    inbox.advance();
  }

  __forceinline__ void run(const Tile& tile, const u32* live) {
    // More widths would save nothing while memory is the limit, and each lengthens the compile.
    const u32 rows = from_lane(tile.rows, 0);
    if (rows <= kThinRows) {
      multiply<kThinRows>();
    } else {
      multiply<kTileM>();
    }
    __syncwarp();
    if constexpr (Epilogue::kGated) {
      activate_and_store(tile, live, rows);
    } else {
      store(tile, live, rows);
    }
    __syncwarp();
  }

  // This block must outlive its neighbours' last arrivals on its barrier.
  __forceinline__ void finish() const {
    if constexpr (Epilogue::kGated) inbox.wait_empty();
  }
};

}  // namespace ingot::kernels::gemm::sm90
