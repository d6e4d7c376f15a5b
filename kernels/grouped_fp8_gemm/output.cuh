// Where results go.
#pragma once

#include "kernels/common/quantize.cuh"
#include "kernels/grouped_fp8_gemm/tile_queue.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

__forceinline__ bool is_live(const u32* live, u32 row) { return live[row / 32] >> row % 32 & 1; }

template <class Piece>
__forceinline__ Piece& output_at(const Params& p, u32 row, u32 byte) {
  return *reinterpret_cast<Piece*>(p.out + (row * p.out_row_bytes + byte));
}

// kStoreRows by kStoreColumns of BF16 with the 128-byte swizzle.
struct alignas(1024) StoreBuffer {
  uint4 pieces[kStoreRows][8];

  __forceinline__ uint4& piece(u32 row, u32 index) { return pieces[row][index ^ row % 8]; }
};

// For `row` of the tile, and the `block`th 128 columns of a SwiGLU's output.
__forceinline__ void store_output_scale(const Params& p, const Tile& tile, u32 row, u32 block,
                                        GroupScale scale) {
  scale.store(p.out_scales.row(tile.expert, tile.first_row + row), p.out_scales.word_stride, block,
              p.n / (2 * kScaleBlock), p.packed);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
