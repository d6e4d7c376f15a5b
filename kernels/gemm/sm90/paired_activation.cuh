// A gated epilogue on wgmma fragments, between a warp that holds 16 rows of gate columns and its twin in the
// other block of the cluster, which holds their up columns. The gate's warp finishes the upper eight rows and
// its twin the lower, so each sends half of its results through DSMEM, and a row's scale needs only shuffles.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/epilogues/fp8.cuh"

namespace ingot::kernels::gemm::sm90 {

// kStoreRows by kStoreColumns of BF16 with the 128-byte swizzle.
struct alignas(1024) StoreBuffer {
  uint4 pieces[kStoreRows][8];

  __forceinline__ uint4& piece(u32 row, u32 index) { return pieces[row][index ^ row % 8]; }
};

struct Exchange {
  Mbarrier received;
  Mbarrier twin_has_room;

  // Called by a whole warp; synchronise the cluster afterwards.
  __forceinline__ void init() {
    if (!elect_one()) return;
    received.init(1);
    twin_has_room.init(1);
    fence_barrier_init();
  }
};

// A whole warp calls each function.
template <class C>
class PairedActivation {
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;

 public:
  __forceinline__ PairedActivation(const Params& p, Exchange& exchange) : p_(p), exchange_(exchange) {}

  // `live` has a bit for each of the 16 rows from the tile's `first_row`. The buffer, which lies at the same
  // place in both blocks, is needed only during the call.
  __forceinline__ void finish(const float (&sum)[kScaleBlock / 2], const Tile& tile, u32 first_row, u32 live,
                              StoreBuffer& buffer) {
    const u32 rank = blockIdx.x % 2;
    uint4* const inbox = reinterpret_cast<uint4*>(&buffer) + lane_index();
    if (lane_index() == 0) {
      exchange_.received.arrive_expecting(32 * sizeof(RowPart));
      exchange_.twin_has_room.arrive_in_block(1 - rank);
    }
    // Until the exchange, these are the upper and the lower row.
    RowPart gate = rounded(sum, 0);
    RowPart up = rounded(sum, 1);
    exchange_.twin_has_room.wait(parity_);
    // Choosing between the two arrays instead would put them on the stack.
    if (rank == 0) {
      send(1, up, inbox);
    } else {
      send(0, gate, inbox);
    }
    exchange_.received.wait(parity_);
    parity_ ^= 1;
#pragma unroll
    for (u32 i = 0; i < kPieces; ++i) {
      if (rank == 0) up.pieces[i] = inbox[i * 32];
      if (rank != 0) gate.pieces[i] = inbox[i * 32];
    }
    activate_and_store(gate, up, tile, first_row + rank * 8, tile.first_column - rank * (p_.n / 2),
                       live >> rank * 8, buffer);
  }

 private:
  static constexpr u32 kPieces = kScaleBlock / 32;

  // A thread's quarter of a row, as pairs of BF16.
  struct RowPart {
    uint4 pieces[kPieces];
  };

  static __forceinline__ RowPart rounded(const float (&sum)[kScaleBlock / 2], u32 half) {
    RowPart part;
#pragma unroll
    for (u32 i = 0; i < kPieces; ++i) {
      const float* d = sum + i * 16 + half * 2;
      part.pieces[i] = {pack_bf16(d[0], d[1]), pack_bf16(d[4], d[5]), pack_bf16(d[8], d[9]),
                        pack_bf16(d[12], d[13])};
    }
    return part;
  }

  __forceinline__ void send(u32 rank, const RowPart& part, uint4* inbox) const {
#pragma unroll
    for (u32 i = 0; i < kPieces; ++i) send_to_block(rank, inbox + i * 32, part.pieces[i], exchange_.received);
  }

  // For eight rows.
  __forceinline__ void activate_and_store(const RowPart& gate, const RowPart& up, const Tile& tile,
                                          u32 first_row, u32 first_column, u32 live,
                                          StoreBuffer& buffer) const {
    const u32 lane = lane_index();
    uint4 values[kPieces];
    u32 magnitudes = 0;
#pragma unroll
    for (u32 i = 0; i < kPieces; ++i) {
      const uint4 v = values[i] = Epilogue::activate(p_, gate.pieces[i], up.pieces[i]);
      magnitudes = larger_magnitudes(
          magnitudes, larger_magnitudes(larger_magnitudes(v.x, v.y), larger_magnitudes(v.z, v.w)));
    }
    magnitudes = larger_magnitudes(magnitudes, __shfl_xor_sync(kAllLanes, magnitudes, 1));
    magnitudes = larger_magnitudes(magnitudes, __shfl_xor_sync(kAllLanes, magnitudes, 2));
    const GroupScale scale(largest_magnitude(magnitudes), p_.packed);
    if (lane % 4 == 0 && (live >> lane / 4 & 1))
      Epilogue::store_scale(p_, tile, first_row + lane / 4, first_column / kScaleBlock, scale);

    __syncwarp();
#pragma unroll
    for (u32 i = 0; i < kPieces; i += 2) {
      const uint4* v = values + i;
      store_fragments(&buffer.piece(lane % 8, i * 2 + lane / 8), scale.quantize(v[0].x, v[0].y),
                      scale.quantize(v[0].z, v[0].w), scale.quantize(v[1].x, v[1].y),
                      scale.quantize(v[1].z, v[1].w));
    }
    __syncwarp();
#pragma unroll
    for (u32 step = 0; step < 8; step += 4) {
      const u32 row = step + lane / 8;
      // Each word holds two of the piece's first eight columns, then the two that are eight further on.
      const uint4 mixed = buffer.piece(row, lane % 8);
      if (live >> row & 1) {
        output_at<uint4>(p_, tile.first_row + first_row + row, first_column + lane % 8 * 16) = {
            __byte_perm(mixed.x, mixed.y, 0x5410), __byte_perm(mixed.z, mixed.w, 0x5410),
            __byte_perm(mixed.x, mixed.y, 0x7632), __byte_perm(mixed.z, mixed.w, 0x7632)};
      }
    }
  }

  const Params& p_;
  Exchange& exchange_;
  u32 parity_ = 0;
};

}  // namespace ingot::kernels::gemm::sm90
