// The FP4 mainloop for many tokens. The tensor cores outrun L2, so a pair of blocks (cta_group::2) takes 256
// tokens by 256 columns: each loads its own 128 tokens and half of the weights, and gets its tokens' sums.
#pragma once

#include "kernels/gemm/sm100/fp4_pipeline.cuh"

namespace ingot::kernels::gemm::sm100 {

template <class C>
struct Fp4Pair {
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  using Rows = typename C::Rows;
  using Format = typename C::Format;
  static constexpr u32 kPair = 2;
  static_assert(C::kCluster == kPair && kTileM == kPanelRows && kTileN == kPair * kPanelRows);

  using Pipeline = Fp4Pipeline<C, kPair, 2, 1>;
  using Stage = typename Pipeline::Stage;

  // Two accumulators leave no room for the scales, so they share some chunks: the epilogue drains those
  // first, and the next tile starts while it drains the rest. To the barriers they are one accumulator, which
  // lies at either end in turn.
  static constexpr u32 kChunks = kTileN / kLoadColumns;
  static constexpr u32 kSharedChunks = Pipeline::kFirstScaleColumn < 2 * kTileN
                                           ? ceil_div(2 * kTileN - Pipeline::kFirstScaleColumn, kLoadColumns)
                                           : 1;

  static __forceinline__ u32 first_column_of(const Cursor<typename Pipeline::Accumulators>& accumulator) {
    return accumulator.parity * (kChunks - kSharedChunks) * kLoadColumns;
  }

  struct Shared {
    using Buffers = SwizzledRows<kLoadColumns / 8>[Pipeline::kEpilogueWarps];
    static constexpr u32 kStages = (C::kSharedBytes - sizeof(Buffers) - sizeof(Pipeline)) / sizeof(Stage);
    static_assert(kStages <= C::kStages);

    u8 room[kStages * sizeof(Stage)];
    Buffers buffers;
    Pipeline pipeline;

    __forceinline__ typename Pipeline::Position first_stage() {
      return {room, pipeline.stages, kPanelRows, kStages};
    }
  };

  static __forceinline__ void load_tiles(const Params& p, Shared& shared) {
    const u32 half = blockIdx.x % kPair;
    auto stage = shared.first_stage();
    Rows::for_each_tile(p.sizes, [&](u32 first_token, u32 first_column) {
      const u32 weight_row = first_column + half * kPanelRows;
      const Run* const token_runs = Format::runs_of(p.tokens, p.sizes, p.sizes.m, first_token);
      const Run* const weight_runs = Format::runs_of(p.weights, p.sizes, p.sizes.n, weight_row);
#pragma unroll 1
      for (u32 k = 0; k < p.sizes.k; k += kStageK, stage.advance()) {
        stage.wait_empty();
        if (elect_one()) {
          const u32 runs = Format::runs_in_stage(p.sizes, k);
          stage.expect(kPanelRows, Stage::kPanels * runs);
          tma_load(stage->right, p.weights.values, {k / 2, weight_row}, stage.full());
          load_runs<kPair>(stage->scales[1 + half], weight_runs + k / Format::kRunK, runs, stage.full());
          tma_load(stage->left, p.tokens.values, {k / 2, first_token}, stage.full());
          load_runs(stage->scales[0], token_runs + k / Format::kRunK, runs, stage.full());
        }
        __syncwarp();
      }
    });
    // The leader's last commits are asynchronous, so the cluster's barrier does not wait for them.
    drain(stage, Shared::kStages);
  }

  // A thread holds a token's row, so the rows pass through shared memory and the warp writes along them.
  struct EpilogueWarp {
    const Params& p;
    Shared& shared;
    u32 warp;
    u32 base;
    Epilogue epilogue{p.d, 1};
    Cursor<typename Pipeline::Accumulators> accumulator{shared.pipeline.accumulators};

    __forceinline__ void store(const float (&values)[kLoadColumns], u32 first_token, u32 first_column) const {
      auto& buffer = shared.buffers[warp];
      const u32 lane = lane_index();
#pragma unroll
      for (u32 i = 0; i < kLoadColumns / 8; ++i) {
        const float* v = values + i * 8;
        buffer.piece(lane, i) = {epilogue.pair(v[0], v[1]), epilogue.pair(v[2], v[3]),
                                 epilogue.pair(v[4], v[5]), epilogue.pair(v[6], v[7])};
      }
      __syncwarp();
      if (p.d.row_bytes % 16 == 0 && first_column + kLoadColumns <= p.sizes.n) {
#pragma unroll
        for (u32 step = 0; step < 32; step += 8) {
          const u32 row = step + lane / 4;
          u16* const to = element_at(p.d, first_token + row, first_column + lane % 4 * 8);
          if (first_token + row < p.sizes.m) *reinterpret_cast<uint4*>(to) = buffer.piece(row, lane % 4);
        }
      } else if (first_column + lane < p.sizes.n) {
#pragma unroll 1
        for (u32 row = 0; row < 32 && first_token + row < p.sizes.m; ++row) {
          *element_at(p.d, first_token + row, first_column + lane) =
              reinterpret_cast<const u16*>(&buffer.piece(row, lane / 8))[lane % 8];
        }
      }
      __syncwarp();
    }

    __forceinline__ void run(u32 first_token, u32 first_column) {
      const u32 sums = tcgen05::address_of(base, warp * 32, first_column_of(accumulator));
      const u32 first_chunk = accumulator.parity == 0 ? kChunks - kSharedChunks : 0;
      const auto column_at = [&](u32 step) { return (first_chunk + step) % kChunks * kLoadColumns; };
      float values[kSharedChunks][kLoadColumns];
      await_result(accumulator);
#pragma unroll
      for (u32 step = 0; step < kSharedChunks; ++step) tcgen05::load(sums + column_at(step), values[step]);
      hand_back<kPair>(accumulator);
#pragma unroll
      for (u32 step = 0; step < kSharedChunks; ++step) {
        store(values[step], first_token + warp * 32, first_column + column_at(step));
      }
#pragma unroll 1
      for (u32 step = kSharedChunks; step < kChunks; ++step) {
        tcgen05::load(sums + column_at(step), values[0]);
        store(values[0], first_token + warp * 32, first_column + column_at(step));
      }
    }
  };
};

}  // namespace ingot::kernels::gemm::sm100
