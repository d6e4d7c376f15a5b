// The FP8 mainloop for FP32 scales of any value. The tensor cores can apply only powers of two, so each K
// block's product goes to an accumulator of its own, and eight warps scale and sum those in registers while
// the next are multiplied. A thread has one row, and 64 columns of each block of weights.
#pragma once

#include "kernels/common/f32x2.cuh"
#include "kernels/gemm/sm100/fp8_pipeline.cuh"
#include "kernels/gemm/weights/fp8_scales.cuh"

namespace ingot::kernels::gemm::sm100 {

template <class C>
struct Promoting {
  using Config = C;
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  static constexpr u32 kEpilogueWarps = 8;
  static_assert(kTileM == tcgen05::kLanes && (!Epilogue::kGated || kTileN == 256));

  using Pipeline = Fp8Pipeline<C, kEpilogueWarps, kTensorColumns / kTileN>;
  using Accumulators = typename Pipeline::Accumulators;
  static constexpr u32 kWeightBlocks = Pipeline::kWeightBlocks;
  using Chunks = Ring<ScaleChunk<kTileM, kWeightBlocks>, 2>;

  struct Shared : Pipeline {
    Chunks chunks;
    RowBuffer<4> buffers[kEpilogueWarps];

    __forceinline__ void init(const Params& p, u32 warp) {
      if (warp == Pipeline::kScaleFetcher) chunks.init(32, 32 * kEpilogueWarps);
      Pipeline::init(p, warp);
    }
  };

  static __forceinline__ void fetch_scales(const Params& p, const LaunchState& launch, Shared& shared) {
    // A bulk copy cannot be empty, so a block with no rows fetches its leader's.
    const auto own_rows = [](const Tile& tile) {
      return tile.rows > kTileM ? Pipeline::own_rows(tile) : tile;
    };
    gemm::fetch_scales(p, launch, p.a_scale_runs, shared.queue, shared.chunks, own_rows,
                       Pipeline::weight_row(p, {}, 1));
  }

  static __forceinline__ void multiply(const Params& p, Shared& shared, u32 base) {
    shared.template multiply_unscaled<false>(p, base);
  }

  struct EpilogueWarp {
    // Two of these for each block of weights.
    static constexpr u32 kParts = 2 * kWeightBlocks;
    using Sums = float[kParts][32];

    const Params& p;
    Shared& shared;
    u32 warp;
    u32 base;
    u32 first_row = warp % 4 * 32;
    u32 first_column = warp / 4 * 64;
    Cursor<Accumulators> accumulator{shared.accumulators};
    Cursor<Chunks> chunk{shared.chunks};

    __forceinline__ u32 column_of(u32 part) const {
      return first_column + part / 2 * kScaleBlock + part % 2 * 32;
    }

    __forceinline__ void accumulate(Sums& sums, bool any_live) {
#pragma unroll 1
      for (u32 block = 0; block < p.k_blocks; ++block) {
        const u32 in_chunk = block % kChunkBlocks;
        if (in_chunk == 0) chunk.wait_full();
        float factors[kWeightBlocks];
#pragma unroll
        for (u32 i = 0; i < kWeightBlocks; ++i)
          factors[i] = chunk->factor(p, first_row + lane_index(), in_chunk, i);
        if (in_chunk == kChunkBlocks - 1 || block + 1 == p.k_blocks) release_chunk(chunk, p.a_scale_runs);
        const u32 product = tcgen05::address_of(base, first_row, accumulator.index() * kTileN);
        await_result(accumulator);
        if (!any_live) {
          hand_back<Pipeline::kGroup>(accumulator);
          continue;
        }
        // Half a part at a time: ptxas issues loads three ahead, and whole parts would then spill.
#pragma unroll
        for (u32 half = 0; half < 2 * kParts; ++half) {
          const u32 part = half / 2;
          const u32 first = half % 2 * 16;
          float values[16];
          tcgen05::load(product + column_of(part) + first, values);
          if (half == 2 * kParts - 1) hand_back<Pipeline::kGroup>(accumulator);
#pragma unroll
          for (u32 i = 0; i < 16; i += 2)
            fma_f32x2(sums[part] + first + i, values + i, f32x2(factors[part / 2], factors[part / 2]));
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
      Sums sums = {};
      accumulate(sums, live != 0);
      if (live == 0) return;
      auto& buffer = shared.buffers[warp];
      if constexpr (Epilogue::kGated) {
        u32 pairs[32];
        u32 magnitudes = 0;
#pragma unroll
        for (u32 part = 0; part < 2; ++part) {
          round_to_pairs(sums[part], pairs + part * 16);
          activate<Epilogue>(p, pairs + part * 16, sums[2 + part], magnitudes);
        }
        const GroupScale scale(largest_in_row(magnitudes), p.packed);
        if (first_column == 0 && (live >> lane_index() & 1))
          Epilogue::store_scale(p, tile, threadIdx.x, tile.first_column / kScaleBlock, scale);
        buffer.put_e4m3(0, pairs, scale);
        buffer.flush(p, tile.first_row + first_row, live, tile.first_column + first_column, p.n / 2);
      } else {
#pragma unroll
        for (u32 part = 0; part < kParts; ++part) {
          buffer.put_bf16(0, sums[part]);
          buffer.flush(p, tile.first_row + first_row, live, (tile.first_column + column_of(part)) * 2,
                       p.n * 2);
        }
      }
    }
  };
};

}  // namespace ingot::kernels::gemm::sm100
