// Blackwell's mainloop for 4-bit weights and 16-bit tokens (W4A16). Swap-AB on a pair of blocks: 256 rows of
// weights are the MMA's M, and the tokens its N, which is only as wide as the call needs.
//
//   TMA --weights--> decoder warps --decoded--> MMA warp --accumulators--> epilogue warps
//   TMA --tokens-------------------------------^
//
// Weights are decoded into TMEM, since shared memory could not pass them on in 16 bits as fast as they come
// from DRAM. Each block decodes its own 128 rows and loads half of the tokens. The MMA warp is the leader's,
// and so are the barriers that it waits on.
//
// Config: Params, Rows, Decoder, kTileM (the most tokens), kTileN (256), kStages (of weights).
// Params: tokens, weights, b, sizes, token_rows.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/tcgen05_ts.cuh"
#include "kernels/common/tensor_memory.cuh"
#include "kernels/gemm/rows/stream_k.cuh"

namespace ingot::kernels::gemm::sm100 {

// For a ring of which a call has room for only the first slots.
template <class Ring>
struct ShortCursor : Cursor<Ring> {
  u32 count;

  __forceinline__ void advance() {
    this->offset += this->kStep;
    if (this->offset == count * this->kStep) {
      this->offset = 0;
      this->parity ^= 1;
    }
  }
};

template <class C>
struct DecodingPair {
  using Params = typename C::Params;
  using Rows = typename C::Rows;
  using Decoder = typename C::Decoder;
  static constexpr u32 kPair = 2;
  // These warpgroups take the slabs in turn. Their rings have even lengths, so each keeps to its own slots.
  static constexpr u32 kDecoderGroups = 2;
  static constexpr u32 kSlabColumns = kSlab / 2;
  // Of one swizzled row of tokens.
  static constexpr u32 kLineK = 64;
  static_assert(C::kTileN == kPair * tcgen05::kLanes && C::kStages % kDecoderGroups == 0);
  static_assert(2 * C::kTileM + kDecoderGroups * kSlabColumns <= kTensorColumns);

  // The first four warps are the epilogue's.
  enum Role : u32 {
    kFirstDecoder = 4,
    kMmaIssuer = kFirstDecoder + 4 * kDecoderGroups,
    kWeightProducer,
    kTokenProducer,
    kWarps
  };

  // A thread reads a row, for which the 64-byte swizzle avoids bank conflicts.
  struct Weights {
    SwizzledRows<4> codes[4];
    u32 scales[Decoder::kRuns][tcgen05::kLanes];
  };

  using WeightRing = Ring<Weights, C::kStages, 512>;
  using TokenRing = Ring<InTensorMemory, C::kStages>;  // only the barriers
  using DecodedRing = Ring<InTensorMemory, 6>;
  using Accumulators = Ring<InTensorMemory, 2>;

  struct Shared {
    u8 token_room[5 * C::kTileM * kSlab];
    WeightRing weights;
    TokenRing tokens;
    DecodedRing decoded;
    Accumulators accumulators;
    u32 tensor_memory;
  };

  const Params& p;
  Shared& shared;
  u32 warp;
  u32 rank = blockIdx.x % kPair;
  u32 base = 0;

  // Called by all threads, before the PDL wait.
  __forceinline__ void init() const {
    if (warp == 0) shared.weights.init(1, 128);
    if (warp == 1) shared.tokens.init(1, 1);
    if (warp == 2) shared.decoded.init(kPair * 4, 1);
    if (warp == 3) shared.accumulators.init(1, kPair * 4);
    if (warp == kTokenProducer && elect_one()) prefetch_tensor_map(p.tokens);
    if (warp == kWeightProducer && elect_one()) prefetch_first_weights();
    __syncwarp();
    sync_cluster();
  }

  // Called by all threads, after the PDL wait: a predecessor that shares the SM may still be waiting for its
  // own columns. The producers need none. The leader's first MMA waits for its partner's decoders, and so for
  // its allocation.
  __forceinline__ void allocate() {
    if (warp >= kWeightProducer) return;
    if (warp == 0) tcgen05::allocate<kPair>(shared.tensor_memory, kTensorColumns);
    tcgen05::fence_before_sync();
    sync_threads(1, kWeightProducer * 32);
    tcgen05::fence_after_sync();
    base = from_lane(shared.tensor_memory, 0);
  }

  // Called by all threads. Neither block leaves while the other may still signal its barriers.
  __forceinline__ void deallocate() const {
    __syncwarp();
    tcgen05::fence_before_sync();
    sync_cluster();
    tcgen05::fence_after_sync();
    if (warp == 0) tcgen05::deallocate<kPair>(base, kTensorColumns);
  }

  // With this block's own first row, and with tiles of the call's height.
  template <class Visit>
  __forceinline__ void for_each_item(Visit visit) const {
    Rows::for_each_item(p, [&](Item item) {
      item.first_token = item.first_token / C::kTileM * p.token_rows;
      item.first_row += rank * tcgen05::kLanes;
      visit(item);
    });
  }

  __forceinline__ void load_weights() const {
    Cursor<WeightRing> stage{shared.weights};
    for_each_slab([&](const Item& item, u32 slab) {
      stage.wait_empty();
      if (elect_one()) {
        if (item.first_row < p.sizes.n)
          bulk_load(stage->scales, scales_of(item, slab), scale_bytes(slab), stage.full());
        stage.full().arrive_expecting(sizeof(stage->codes));
        tma_load(stage->codes, p.weights, {slab * kSlab / 2, item.first_row}, stage.full());
      }
      __syncwarp();
      stage.advance();
    });
  }

  __forceinline__ void load_tokens() const {
    auto stage = first_tokens();
    for_each_slab([&](const Item& item, u32 slab) {
      stage.wait_empty();
      if (elect_one()) {
        if (rank == 0) stage.full().arrive_expecting(p.token_rows * kSlab * 2);
#pragma unroll
        for (u32 k = 0; k < kSlab; k += kLineK) {
          tma_load_for_pair(shared.token_room + (stage.index() * kSlab + k) / kLineK * box_bytes(), p.tokens,
                            {slab * kSlab + k, item.first_token + rank * p.token_rows / kPair}, stage.full());
        }
      }
      __syncwarp();
      stage.advance();
    });
    // The leader's last commits are asynchronous, so the cluster's barrier does not wait for them.
    drain(stage, stage.count);
  }

  // What lies past K or past the last row may decode to NaN. The first is never multiplied, and the second's
  // results are never stored.
  __forceinline__ void decode() const {
    Cursor<WeightRing> stage{shared.weights};
    auto decoded = first_decoded();
    const u32 quarter = warp % 4;
    u32 turn = (warp - kFirstDecoder) / 4;
    for_each_slab([&](const Item& /*item*/, u32 /*slab*/) {
      if (turn++ % kDecoderGroups == 0) {
        stage.wait_full();
        u32 runs[Decoder::kRuns];
#pragma unroll
        for (u32 i = 0; i < Decoder::kRuns; ++i) runs[i] = stage->scales[i][lane_index() * 4 + quarter];
        u32 pairs[4][16];
#pragma unroll
        for (u32 i = 0; i < 4; ++i)
          Decoder::convert(stage->codes[quarter].piece(lane_index(), i), runs, i, pairs[i]);
        fence_shared_for_tma();
        stage.slot().empty.arrive();

        decoded.wait_empty();
        __syncwarp();
        tcgen05::fence_after_sync();
#pragma unroll
        for (u32 i = 0; i < 4; ++i)
          tcgen05::store(tcgen05::address_of(base, quarter * 32, decoded_column(decoded) + i * 16), pairs[i]);
        tcgen05::wait_for_stores();
        hand_over<kPair>(decoded.full());
      }
      stage.advance();
      decoded.advance();
    });
    // Each group drains its own slots.
#pragma unroll 1
    for (u32 i = 0; i < decoded.count; ++i, decoded.advance()) {
      if (turn++ % kDecoderGroups == 0) decoded.wait_empty();
    }
  }

  __forceinline__ void multiply() const {
    auto tokens = first_tokens();
    auto decoded = first_decoded();
    Cursor<Accumulators> accumulator{shared.accumulators};
    const u32 instruction = tcgen05::f16_instruction(C::kTileN, p.token_rows, Decoder::kIsFp16);
    const u64 first_lines = tcgen05::tile_descriptor(shared_address(shared.token_room));
    const u32 line_step = box_bytes() / 16;
    for_each_item([&](const Item& item) {
      const u32 sums = base + accumulator.index() * p.token_rows;
      accumulator.wait_empty();
#pragma unroll 1
      for (u32 slab = item.first_slab; slab < item.end_slab; ++slab, tokens.advance(), decoded.advance()) {
        const u32 weights = base + decoded_column(decoded);
        const u64 lines = first_lines + tokens.index() * (kSlab / kLineK) * line_step;
        const auto issue = [&](u32 k) {
          tcgen05::multiply_stored<kPair>(sums, weights + k / 2,
                                          lines + (k / kLineK * line_step + k % kLineK / 8), instruction,
                                          k > 0 || slab > item.first_slab);
        };
        tokens.wait_full();
        decoded.wait_full();
        tcgen05::fence_after_sync();
        if (const u32 left = p.sizes.k - slab * kSlab; left >= kSlab) {
#pragma unroll
          for (u32 k = 0; k < kSlab; k += tcgen05::kF16MmaK) issue(k);
        } else {
#pragma unroll 1
          for (u32 k = 0; k < left; k += tcgen05::kF16MmaK) issue(k);
        }
        tcgen05::commit<kPair>(decoded.slot().empty);
        tcgen05::commit<kPair>(tokens.slot().empty);
      }
      tcgen05::commit<kPair>(accumulator.full());
      accumulator.advance();
    });
  }

  // An epilogue warp's job. Its 32 rows of an item's sums go to `drain.take()`, 32 tokens at a time, and
  // `drain.finish()` follows.
  __forceinline__ void read_results(auto drain) const {
    Cursor<Accumulators> accumulator{shared.accumulators};
    for_each_item([&](Item item) {
      item.first_row += warp * 32;
      const u32 tokens = min(p.sizes.m - item.first_token, p.token_rows);
      await_result(accumulator);
#pragma unroll 1
      for (u32 first = 0; first < tokens; first += 32) {
        float sums[32];
        __syncwarp();
        tcgen05::load(tcgen05::address_of(base, warp * 32, accumulator.index() * p.token_rows + first), sums);
        drain.take(item, first, tokens, sums);
      }
      hand_back<kPair>(accumulator);
      drain.finish(item, tokens);
    });
  }

 private:
  template <class Visit>
  __forceinline__ void for_each_slab(Visit visit) const {
    for_each_item([&](const Item& item) {
#pragma unroll 1
      for (u32 slab = item.first_slab; slab < item.end_slab; ++slab) visit(item, slab);
    });
  }

  // The fewer tokens, the more stages of them, and the more columns of TMEM for decoded weights.
  __forceinline__ ShortCursor<TokenRing> first_tokens() const {
    return {{shared.tokens}, min(u32{sizeof(shared.token_room)} / (p.token_rows * kSlab), TokenRing::kSlots)};
  }
  __forceinline__ ShortCursor<DecodedRing> first_decoded() const {
    const u32 columns = kTensorColumns - Accumulators::kSlots * p.token_rows;
    return {{shared.decoded},
            min(columns / (kDecoderGroups * kSlabColumns) * kDecoderGroups, DecodedRing::kSlots)};
  }

  // Of this block's tokens, over kLineK values.
  __forceinline__ u32 box_bytes() const { return p.token_rows / kPair * kLineK * 2; }
  static __forceinline__ u32 decoded_column(const ShortCursor<DecodedRing>& decoded) {
    return kTensorColumns - (decoded.index() + 1) * kSlabColumns;
  }

  __forceinline__ Fp4ScaleMap scale_map() const { return {Fp4Layout::k128x4, p.sizes.k / Decoder::kBlock}; }
  __forceinline__ const u8* scales_of(const Item& item, u32 slab) const {
    return p.b.scales + scale_map().offset(item.first_row, slab * Decoder::kRuns * 4);
  }
  __forceinline__ u32 scale_bytes(u32 slab) const {
    return min(Decoder::kRuns * 4, scale_map().padded_columns() - slab * Decoder::kRuns * 4) * 128;
  }

  // L2 is coherent, so the preceding kernel may even be writing them.
  __forceinline__ void prefetch_first_weights() const {
    u32 left = C::kStages;
    for_each_item([&](const Item& item) {
#pragma unroll 1
      for (u32 slab = item.first_slab; slab < item.end_slab && left > 0 && item.first_row < p.sizes.n;
           ++slab, --left) {
        tma_prefetch(p.weights, slab * kSlab / 2, item.first_row);
        bulk_prefetch(scales_of(item, slab), scale_bytes(slab));
      }
    });
  }
};

}  // namespace ingot::kernels::gemm::sm100
