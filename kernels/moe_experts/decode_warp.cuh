// A warp of the decode kernel, which loads its pieces into stages of its own and multiplies them.
#pragma once

#include "kernels/moe_experts/decode_pieces.cuh"
#include "kernels/moe_experts/epilogue.cuh"

namespace ingot::kernels::moe_experts {

struct Shared {
  float4 partials[kDecodeWarps][2][8];  // of the lanes whose two columns are the tokens
  // Of the down product: a row for each slot, and from row 32 one for each token of the shared expert.
  u16 results[32 + kDecodeTokens][kDecodePanels * kPackedRows];
  Tile tiles[kDecodeWarps][32];
  Mbarrier full[kDecodeWarps][kMostDecodeStages];
  Choices choices;

  // The products' inputs, and then each warp's stages, in which the routers work first.
  __forceinline__ u8* pool() { return reinterpret_cast<u8*>(this) + kDecodeReservedBytes; }
};

// A product's whole input in shared memory. Rows are padded, so that two of them share no bank.
struct Input {
  u32 address;
  u32 pitch;
  u32 rows;

  __forceinline__ Input(const DecodeParams& p, Shared& shared, bool routed)
      : address(shared_address(shared.pool()) + (routed || !p.is_down() ? 0 : p.shared_input)),
        pitch(p.experts.products[p.first_product + routed].input_pitch()),
        rows(p.combine.tokens * (routed && p.is_down() ? p.combine.top_k : 1)) {}

  // The whole block starts the copy.
  __forceinline__ void copy_from(const Product& product) const {
    const u32 row_parts = product.layout.chunks * (kSlabBytes / 16);
#pragma unroll 1
    for (u32 part = threadIdx.x; part < rows * row_parts; part += INGOT_THREADS) {
      const u32 row = quotient(part, row_parts);
      const u32 column = (part - row * row_parts) * 16;
      const bool within = column < product.in_bytes;
      copy_or_zero_async(address + row * pitch + column,
                         product.in + u64{row} * product.in_stride_bytes + (within ? column : 0),
                         within ? 16 : 0);
    }
  }
};

// Where a lane's two tokens go.
struct TokenSlots {
  u32 slots[2];  // kNoRow for none

  __forceinline__ u32 count() const { return kDecodeTokens; }
  __forceinline__ u32 slot(u32 i) const { return slots[i]; }
  __forceinline__ bool is_live(u32 i) const { return slots[i] != kNoRow; }
};

template <bool kFp16>
class DecodeWarp {
 public:
  __forceinline__ DecodeWarp(const DecodeParams& p, Shared& shared, const Slots& slots)
      : p_(p), shared_(shared), slots_(slots), warp_(warp_index()) {}

  // The whole block calls this. `loading()` runs once the warp has asked for its first pieces.
  __forceinline__ void run(const Units& units, auto loading) {
    const Piece own(p_, units, shared_.tiles[warp_]);
    const u32 stages = p_.experts.stages;
    if (const u32 index = stage_ + lane_index(); lane_index() < min(own.count, stages))
      load(own, index < stages ? index : index - stages);
    loading();
    wait_async_copies();
    __syncthreads();  // the inputs have arrived

    const u32 token = min(lane_index() % 8, p_.combine.tokens - 1);
    const u32 token_slots = Slots::of_token(p_.sort.dispatch, token);
    Sums sums = {};
    bool met = false;
#pragma unroll 1
    for (u32 index = 0; index < own.count; ++index) {
      const Piece::Brief piece = own.brief_of(index);
      const u32 tile_slots = from_lane(own.slots, index);
      const Product& product = p_.experts.products[p_.first_product + piece.routed];
      const Input input(p_, shared_, piece.routed);
      // A token that has no slot in the tile multiplies any row.
      const u32 row = piece.routed && p_.is_down() ? 31 - __clz(tile_slots & token_slots | 1) : token;
      const u8* const trailer =
          multiply(product.layout, piece.chunks,
                   input.address + row * input.pitch + piece.first_chunk * kSlabBytes, sums);
      if (piece.end != Piece::kGoesOn) {
        if (piece.end == Piece::kPassesOn) {
          if (lane_index() % 4 == 0) put_sums(sums, shared_.partials[warp_], lane_index() / 4);
        } else {
          met = piece.later_warps != 0;
          if (met) sync_threads(1, INGOT_THREADS);
#pragma unroll 4
          for (u32 other = 1; other <= piece.later_warps; ++other)
            add_sums(sums, shared_.partials[warp_ + other], lane_index() / 4);
          finish(product, piece.routed, tile_slots, from_lane(own.panel, index), trailer, sums);
        }
#pragma unroll
        for (u32 i = 0; i < 8; ++i) sums[i / 4][i % 4] = 0;
      }
      __syncwarp();
      if (lane_index() == index + stages && lane_index() < own.count) load(own, stage_);
      if (++stage_ != stages) continue;
      stage_ = 0;
      parity_ ^= 1;
    }
    if (!met) sync_threads(1, INGOT_THREADS);
  }

 private:
  using Sums = gemm::PanelSums<8>;

  __forceinline__ u8* stage(u32 index) const {
    return shared_.pool() + p_.input_bytes + (warp_ * p_.experts.stages + index) * p_.experts.stage_bytes;
  }

  __forceinline__ void load(const Piece& own, u32 index) const {
    own.load(stage(index), shared_.full[warp_][index]);
  }

  // Gives the place of the trailer.
  __forceinline__ const u8* multiply(const PackedLayout& layout, u32 chunks, u32 tokens, Sums& sums) const {
    const gemm::WarpMma<kFp16, 8> mma{8, {lane_index() / 8 * 16}};
    const u8* weights = stage(stage_);
    const u32 chunk_bytes = layout.chunk_bytes;
    shared_.full[warp_][stage_].wait(parity_);
    gemm::with_decoder<kFp16>(layout.format, layout.group, [&](const auto& decoder) INGOT_INLINED {
#pragma unroll 1
      for (u32 i = 0; i < chunks; ++i, weights += chunk_bytes)
        mma(sums, decoder, weights, tokens + i * kSlabBytes);
    });
    return weights;
  }

  __forceinline__ void finish(const Product& product, bool routed, u32 tile_slots, u32 panel,
                              const u8* trailer, Sums& sums) const {
    PanelOutput<TokenSlots> to{product, product.out, product.out_stride, trailer, panel};
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const u32 token = lane_index() % 4 * 2 + i;
      to.rows.slots[i] = routed ? 31 - __clz(tile_slots & Slots::of_token(p_.sort.dispatch, token))
                         : token < p_.combine.tokens ? token
                                                     : kNoRow;
    }
    if (p_.is_down()) {
      to.out = shared_.results[routed ? 0 : 32];
      to.out_stride = kDecodePanels * kPackedRows;
    }
    if (product.slot_weights != nullptr)
      weigh_inputs<8>(sums, [&](u32 i) { return from_lane(slots_.weight, to.rows.slot(i) % 32); });
    store_panel<kFp16, 8, 8>(sums, to, p_.experts.gating);
  }

  const DecodeParams& p_;
  Shared& shared_;
  const Slots& slots_;
  u32 warp_;
  u32 stage_ = 0;
  u32 parity_ = 0;
};

}  // namespace ingot::kernels::moe_experts
