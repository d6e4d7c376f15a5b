// The warp-specialised mainloop for 4-bit weights and 16-bit tokens (W4A16), for more than a few tokens. A
// tile of 256 x 128 draws less from L2 than a BF16 GEMM does with multicast.
//
// Config: Params, Rows, Decoder, Epilogue, kTileM (32, 64 or 128), kTileN (128 or 256), kStages.
// Params: tokens, weights, b_scales, d, sizes.
#pragma once

#include "kernels/common/ring.cuh"
#include "kernels/gemm/epilogues/alpha.cuh"
#include "kernels/gemm/rows/stream_k.cuh"
#include "kernels/gemm/sm90/decoding_slab.cuh"

namespace ingot::kernels::gemm::sm90 {

// A consumer warpgroup. The static functions are for two producer warps.
template <class C>
struct DecodingWgmma {
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  using Rows = typename C::Rows;
  using Decoder = typename C::Decoder;
  static constexpr u32 kConsumerGroups = 2;
  static constexpr u32 kGroupRows = kTileN / kConsumerGroups;
  static constexpr u32 kLaneRows = kGroupRows / 32;
  static constexpr u32 kStoredTokens = 32;

  struct Stage {
    TokenSlab<kTileM> tokens;
    Fp4Slab<Decoder, kTileN> weights;
  };

  using Stages = Ring<Stage, C::kStages, 1024>;
  using Sums = float[kLaneRows / 2][kTileM / 2];

  struct Shared {
    Stages stages;
    uint4 results[kConsumerGroups][kStoredTokens][kGroupRows / 8 + 1];
    u32 mailboxes[kConsumerGroups];

    // Called by all threads, before the PDL wait.
    __forceinline__ void init(const Params& p, u32 warp) {
      if (warp == 0) stages.init(2, kConsumerGroups * 128);
      if (warp == 1 && elect_one()) {
        prefetch_tensor_map(p.weights);
        prefetch_tensor_map(p.tokens);
      }
      __syncthreads();
    }
  };

  const Params& p;
  Shared& shared;
  u32 index;
  u32 thread = threadIdx.x % 128;
  Cursor<Stages> stage{shared.stages};
  WgmmaTile tokens{stage->tokens};
  SlabReader<Decoder, kLaneRows> reader{index * kGroupRows, index* kGroupRows, p.sizes.k};
  Epilogue epilogue{p.d, Decoder::kGain};

  // A producer warp's whole job, with one of the next two functions as `load`.
  template <auto load>
  static __forceinline__ void produce(const Params& p, Shared& shared) {
    Cursor<Stages> stage{shared.stages};
    Rows::for_each_item(p, [&](const Item& item) {
#pragma unroll 1
      for (u32 slab = item.first_slab; slab < item.end_slab; ++slab, stage.advance()) {
        stage.wait_empty();
        if (elect_one()) load(p, stage.slot().data, stage.full(), item, slab);
        __syncwarp();
      }
    });
  }

  static __forceinline__ void load_weights(const Params& p, Stage& stage, Mbarrier& full, const Item& item,
                                           u32 slab) {
    stage.weights.load(p.weights, p.b_scales, p.sizes.n, p.sizes.k, item.first_row, slab, full);
  }

  static __forceinline__ void load_tokens(const Params& p, Stage& stage, Mbarrier& full, const Item& item,
                                          u32 slab) {
    full.arrive_expecting(sizeof(stage.tokens));
    tma_load(stage.tokens, p.tokens, {0, item.first_token, slab * 2}, full);
  }

  __forceinline__ void sync() const { sync_threads(1 + index, 128); }
  // For a word that one thread has to tell the others.
  __forceinline__ u32& mailbox() const { return shared.mailboxes[index]; }

  // Through shared memory, from which each token's results leave side by side.
  __forceinline__ void store(const Sums& sums, const Item& item) const {
    auto& results = shared.results[index];
    const u32 lane = thread % 32;
#pragma unroll
    for (u32 first = 0; first < kTileM; first += kStoredTokens) {
#pragma unroll
      for (u32 token = 0; token < kStoredTokens; token += 16) {
#pragma unroll
        for (u32 row = 0; row < kLaneRows; row += 2) {
          const float* d = sums[row / 2] + (first + token) / 2;
          store_transposed_fragments(
              &results[token + lane / 16 * 8 + lane % 8][(row + lane / 8 % 2) * 4 + thread / 32],
              epilogue.pair(d[0], d[1]), epilogue.pair(d[2], d[3]), epilogue.pair(d[4], d[5]),
              epilogue.pair(d[6], d[7]));
        }
      }
      sync();
      copy_out(item.first_token + first, item.first_row + index * kGroupRows);
      sync();
    }
  }

  __forceinline__ void copy_out(u32 first_token, u32 first_column) const {
    constexpr u32 kPieces = kGroupRows / 8;
    const u32 column = first_column + thread % kPieces * 8;
    const auto& results = shared.results[index];
    if (column + 8 <= p.sizes.n && p.d.row_bytes % 16 == 0) {
#pragma unroll
      for (u32 step = 0; step < kStoredTokens; step += 128 / kPieces) {
        const u32 token = step + thread / kPieces;
        if (first_token + token < p.sizes.m)
          *reinterpret_cast<uint4*>(element_at(p.d, first_token + token, column)) =
              results[token][thread % kPieces];
      }
      return;
    }
#pragma unroll 1
    for (u32 token = thread / kPieces; token < kStoredTokens && first_token + token < p.sizes.m;
         token += 128 / kPieces) {
#pragma unroll 1
      for (u32 i = 0; i < 8 && column + i < p.sizes.n; ++i) {
        *element_at(p.d, first_token + token, column + i) =
            reinterpret_cast<const u16*>(&results[token][thread % kPieces])[i];
      }
    }
  }

  // Each warp takes the columns that it summed.
  __forceinline__ void mend(const Item& item) const {
    const u32 first = item.first_row + index * kGroupRows + thread / 32 * 8;
    // A loop whose bounds differ between warps would cost the main loop its uniform registers.
#pragma unroll 1
    for (u32 row = 0; row < kLaneRows; ++row) Epilogue::mend(p, first + row * 32, item.first_token, kTileM);
  }

  __forceinline__ void run(const Item& item) {
    Sums sums = {};
#pragma unroll
    for (auto& each : sums) pin(each);
    multiply_slabs(sums, reader, stage, item.first_slab, item.end_slab, tokens,
                   [](const auto& at) { return at.offset; });
#pragma unroll
    for (auto& each : sums) pin(each);
    const u32 slabs = ceil_div(p.sizes.k, kSlab);
    if (item.end_slab - item.first_slab != slabs && !Rows::add_shares(*this, sums, item, slabs)) return;
    bool finite = true;
#pragma unroll
    for (const auto& each : sums) finite = finite && isfinite(each[0]) && isfinite(each[2]);
    store(sums, item);
    if (Decoder::kMended && ballot(!finite) != 0) mend(item);
  }
};

}  // namespace ingot::kernels::gemm::sm90
