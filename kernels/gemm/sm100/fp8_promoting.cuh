// The FP8 mainloop for FP32 scales of any value. The tensor cores can apply only powers of two, so each K
// block's product goes to an accumulator of its own, and eight warps scale and sum those in registers, 64
// columns of a row for each thread, while the next three are multiplied.
//
// If gated, a block takes 128 gate columns and then their up columns, and keeps the gate in registers.
#pragma once

#include "kernels/gemm/sm100/fp8_pipeline.cuh"
#include "kernels/gemm/weights/fp8_scales.cuh"

namespace ingot::kernels::gemm::sm100 {

template <class C>
struct Promoting {
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  static constexpr u32 kEpilogueWarps = 8;
  static_assert(kTileN == kScaleBlock && kTileM == tcgen05::kLanes);

  using Pipeline = Fp8Pipeline<C, Pairing::kInTurn, kEpilogueWarps, kTensorColumns / kTileN>;
  using Accumulators = typename Pipeline::Accumulators;
  using Chunks = Ring<ScaleChunk<kTileM>, 2>;

  struct Shared : Pipeline {
    Chunks chunks;
    RowBuffer<4> buffers[kEpilogueWarps];

    __forceinline__ void init(const Params& p, u32 warp) {
      if (warp == Pipeline::kScaleFetcher) chunks.init(32, 32 * kEpilogueWarps);
      Pipeline::init(p, warp);
    }
  };

  static __forceinline__ void fetch_scales(const Params& p, const LaunchState& launch, Shared& shared) {
    gemm::fetch_scales(p, launch, p.a_scale_runs, shared.queue, shared.chunks);
  }

  static __forceinline__ void multiply(const Params& p, Shared& shared, u32 base) {
    constexpr u32 kInstruction = tcgen05::plain_instruction(tcgen05::kLanes, kTileN);
    Operands<typename Shared::Stages> operands{{shared.stages}};
    Cursor<Accumulators> accumulator{shared.accumulators};
    for_each_tile(shared.queue, [&](const Tile&, const u32*) {
#pragma unroll 1
      for (u32 left = p.k_blocks; left > 0; --left, accumulator.advance()) {
        const u32 product = base + accumulator.index() * kTileN;
        accumulator.wait_empty();
        operands.consume([&](u64 tokens, u64 weights, u32 step) {
          tcgen05::multiply(product, tokens, weights, kInstruction, step > 0);
        });
        tcgen05::commit(accumulator.full());
      }
    });
  }

  struct EpilogueWarp {
    using Sum = float[2][32];

    const Params& p;
    Shared& shared;
    u32 warp;
    u32 base;
    u32 first_row = warp % 4 * 32;
    u32 first_column = warp / 4 * 64;
    Cursor<Accumulators> accumulator{shared.accumulators};
    Cursor<Chunks> chunk{shared.chunks};
    u32 pairs[32] = {};  // the gate, and then its activation

    __forceinline__ void accumulate(Sum& sum, bool any_live) {
#pragma unroll 1
      for (u32 block = 0; block < p.k_blocks; ++block) {
        const u32 in_chunk = block % kChunkBlocks;
        if (in_chunk == 0) chunk.wait_full();
        const float factor = chunk->factor(p, first_row + lane_index(), in_chunk);
        if (in_chunk == kChunkBlocks - 1 || block + 1 == p.k_blocks) chunk.release();
        const u32 product = tcgen05::address_of(base, first_row, accumulator.index() * kTileN + first_column);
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
      if constexpr (!Epilogue::kGated) {
#pragma unroll
        for (u32 half = 0; half < 2; ++half) {
          buffer.put_bf16(0, sum[half]);
          buffer.flush(p, tile.first_row + first_row, live,
                       (tile.first_column + first_column + half * 32) * 2, p.n * 2);
        }
      } else if (from_lane(tile.first_column, 0) < p.n / 2) {
        round_to_pairs(sum[0], pairs);
        round_to_pairs(sum[1], pairs + 16);
      } else {
        u32 magnitudes = 0;
        activate<Epilogue>(pairs, sum[0], magnitudes);
        activate<Epilogue>(pairs + 16, sum[1], magnitudes);
        const GroupScale scale(largest_in_row(magnitudes), p.packed);
        const u32 column = tile.first_column - p.n / 2;
        if (first_column == 0 && (live >> lane_index() & 1))
          Epilogue::store_scale(p, tile, threadIdx.x, column / kScaleBlock, scale);
        buffer.put_e4m3(0, pairs, scale);
        buffer.flush(p, tile.first_row + first_row, live, column + first_column, p.n / 2);
      }
    }
  };
};

}  // namespace ingot::kernels::gemm::sm100
