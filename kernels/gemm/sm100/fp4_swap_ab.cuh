// The FP4 mainloop for few tokens, where the time is the reading of the weights. Swap-AB: up to 128 rows of
// them are the MMA's M, and the tokens its N, which is only as wide as the call needs. The fewer tokens, the
// more stages of weights are in flight.
//
// Such tiles are often fewer than the SMs, so a team, which is a cluster of up to kCluster blocks, may split
// a tile's K. They add their sums through DSMEM, in a fixed order, and need no workspace. Tiles may also be
// narrower, so that they fill the last wave.
//
// Params: token_rows, weight_rows, split_bits.
#pragma once

#include "kernels/gemm/sm100/fp4_pipeline.cuh"

namespace ingot::kernels::gemm::sm100 {

template <class C>
struct Fp4SwapAb {
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  using Rows = typename C::Rows;
  using Format = typename C::Format;
  using Pipeline = Fp4Pipeline<C, 1, 4, 2>;
  using Stage = typename Pipeline::Stage;
  static_assert(C::kCluster == Pipeline::kEpilogueWarps && kTileM == kPanelRows && kTileN == kPanelRows);
  static_assert(Pipeline::Accumulators::kSlots * kTileM <= Pipeline::kFirstScaleColumn);

  // A chunk of one warp's sums, on its way to the block that adds them.
  struct Parcel {
    uint4 pieces[kLoadColumns / 4][32];
  };

  struct Shared {
    static constexpr u32 kRoom = C::kSharedBytes - (C::kCluster - 1) * sizeof(Parcel) - 1024;

    u8 room[kRoom];
    Parcel inbox[C::kCluster - 1];
    // One for each epilogue warp. Where the warp adds, it says that the parcels have come; where it sends,
    // that its last one has been read.
    Mbarrier exchange[Pipeline::kEpilogueWarps];
    Pipeline pipeline;

    // Called by a whole warp, before the pipeline's init().
    __forceinline__ void init_exchange() {
      if (!elect_one()) return;
#pragma unroll
      for (Mbarrier& barrier : exchange) barrier.init(1);
      fence_barrier_init();
    }

    static __forceinline__ u32 stage_count(const Params& p) {
      return min(kRoom / Stage::bytes(p.token_rows), C::kStages);
    }

    __forceinline__ typename Pipeline::Position first_stage(const Params& p) {
      return {room, pipeline.stages, p.token_rows, stage_count(p)};
    }
  };

  // Before the PDL wait. L2 is coherent, so the preceding kernel may even be writing them.
  static __forceinline__ void prefetch_first_weights(const Params& p, const Rows& share) {
    if (share.team >= share.tiles) return;
    const u32 row = share.team / share.token_tiles * p.weight_rows;
    const Run* const runs = Format::runs_of(p.weights, p.sizes, p.sizes.n, row);
#pragma unroll 1
    for (u32 k = share.first_k; k < min(share.end_k, share.first_k + Shared::stage_count(p) * kStageK);
         k += kStageK) {
      tma_prefetch(p.weights.values, k / 2, row);
      bulk_prefetch(runs + k / Format::kRunK, Format::runs_in_stage(p.sizes, k) * u32{sizeof(Run)});
    }
  }

  static __forceinline__ void load_tiles(const Params& p, Shared& shared, const Rows& share) {
    auto stage = shared.first_stage(p);
    share.for_each_tile([&](u32 first_token, u32 first_column) {
      const Run* const weight_runs = Format::runs_of(p.weights, p.sizes, p.sizes.n, first_column);
      const Run* const token_runs = Format::runs_of(p.tokens, p.sizes, p.sizes.m, first_token);
      const Run* const next_runs =
          Format::runs_of(p.weights, p.sizes, p.sizes.n, first_column + p.weight_rows - 1);
      const bool straddles = next_runs != weight_runs;
#pragma unroll 1
      for (u32 k = share.first_k; k < share.end_k; k += kStageK, stage.advance()) {
        stage.wait_empty();
        if (elect_one()) {
          const u32 runs = Format::runs_in_stage(p.sizes, k);
          stage.expect(p.weight_rows, (Stage::kPanels + u32{straddles}) * runs);
          if (share.token_tiles == 1) {
            tma_load_once(stage->left, p.weights.values, {k / 2, first_column}, stage.full());
          } else {
            tma_load(stage->left, p.weights.values, {k / 2, first_column}, stage.full());
          }
          load_runs(stage->scales[0], weight_runs + k / Format::kRunK, runs, stage.full());
          if (straddles) load_runs(stage->next_scales(), next_runs + k / Format::kRunK, runs, stage.full());
          tma_load(stage->right, p.tokens.values, {k / 2, first_token}, stage.full());
          load_runs(stage->scales[1], token_runs + k / Format::kRunK, runs, stage.full());
        }
        __syncwarp();
      }
    });
  }

  // A thread holds one column of the output, for all tokens. The blocks of a team take the warps' columns in
  // turn to add and store.
  struct EpilogueWarp {
    using Chunk = float[kLoadColumns];

    const Params& p;
    Shared& shared;
    const Rows& share;
    u32 warp;
    u32 base;
    Epilogue epilogue{p.d, 1};
    Cursor<typename Pipeline::Accumulators> accumulator{shared.pipeline.accumulators};
    u32 adder = warp & (share.splits - 1);
    u32 parity = 0;

    __forceinline__ Parcel& parcel_from(u32 split) const {
      return shared.inbox[(warp >> p.split_bits) * (share.splits - 1) + (split ^ adder) - 1];
    }

    __forceinline__ void send(const Chunk& sums, u32 tokens) const {
      shared.exchange[warp].acquire_from_cluster(parity ^ 1);
#pragma unroll
      for (u32 i = 0; i < kLoadColumns; i += 4) {
        if (i >= tokens) break;
        send_to_block(adder, &parcel_from(share.split).pieces[i / 4][lane_index()],
                      {__float_as_uint(sums[i]), __float_as_uint(sums[i + 1]), __float_as_uint(sums[i + 2]),
                       __float_as_uint(sums[i + 3])},
                      shared.exchange[warp]);
      }
    }

    __forceinline__ void add_parcels(Chunk& sums, u32 tokens) const {
      Mbarrier& exchange = shared.exchange[warp];
      const u32 lane = lane_index();
      if (lane == 0)
        exchange.arrive_expecting((share.splits - 1) * ceil_div(tokens, 4U) * 32 * sizeof(uint4));
      exchange.acquire_from_cluster(parity);
#pragma unroll 1
      for (u32 other = 1; other < share.splits; ++other) {
#pragma unroll
        for (u32 i = 0; i < kLoadColumns; i += 4) {
          if (i >= tokens) break;
          const uint4 piece = parcel_from(other ^ adder).pieces[i / 4][lane];
          sums[i] += __uint_as_float(piece.x);
          sums[i + 1] += __uint_as_float(piece.y);
          sums[i + 2] += __uint_as_float(piece.z);
          sums[i + 3] += __uint_as_float(piece.w);
        }
      }
      __syncwarp();
      if (lane < share.splits && lane != adder) exchange.release_to_block(lane);
    }

    __forceinline__ void store(const Chunk& sums, u32 tokens, u32 first_token, u32 column) const {
      if (threadIdx.x >= p.weight_rows || column >= p.sizes.n) return;
#pragma unroll
      for (u32 i = 0; i < kLoadColumns; i += 2) {
        if (i >= tokens) break;
        const u32 pair = epilogue.pair(sums[i], sums[i + 1]);
        *element_at(p.d, first_token + i, column) = pair;
        if (i + 1 < tokens) *element_at(p.d, first_token + i + 1, column) = pair >> 16;
      }
    }

    __forceinline__ void run(u32 first_token, u32 first_column) {
      const u32 address = tcgen05::address_of(base, warp * 32, accumulator.index() * kTileM);
      const u32 rows = min(p.sizes.m - first_token, kTileM);
      await_result(accumulator);
#pragma unroll 1
      for (u32 first = 0; first < rows; first += kLoadColumns, parity ^= 1) {
        const u32 tokens = min(rows - first, kLoadColumns);
        Chunk sums;
        tcgen05::load(address + first, sums);
        if (first + tokens == rows) hand_back(accumulator);
        if (share.split != adder) {
          send(sums, tokens);
        } else {
          if (share.splits > 1) add_parcels(sums, tokens);
          store(sums, tokens, first_token + first, first_column + threadIdx.x);
        }
        __syncwarp();
      }
    }
  };
};

}  // namespace ingot::kernels::gemm::sm100
