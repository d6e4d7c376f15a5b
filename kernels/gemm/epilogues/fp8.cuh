// The epilogues of FP8 products: what becomes of the sums. Each mainloop has its own way from its
// accumulators to memory, and takes any of these.
//
// Params: out, out_row_bytes, n; if gated, also out_scales, packed, alignment.
#pragma once

#include "kernels/common/invalid.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/gemm/fp8_operands.h"
#include "kernels/gemm/tile_queue.cuh"

namespace ingot::kernels::gemm {

template <class Piece>
__forceinline__ Piece& output_at(const auto& p, u32 row, u32 byte) {
  return *reinterpret_cast<Piece*>(p.out + (row * p.out_row_bytes + byte));
}

// Called by a whole warp.
template <bool kGated>
__forceinline__ void fill_row_with_nan(const auto& p, u32 row) {
#pragma unroll 1
  for (u32 byte = lane_index() * 16; byte < (kGated ? p.n / 2 : p.n * 2); byte += 32 * 16)
    output_at<uint4>(p, row, byte) = {kInvalidWord, kInvalidWord, kInvalidWord, kInvalidWord};
}

// The sums, rounded to BF16.
struct Bf16Epilogue {
  static constexpr bool kGated = false;

  static __forceinline__ void invalidate_row(const auto& p, u32 row) { fill_row_with_nan<kGated>(p, row); }
};

// The first n / 2 columns are the gate and the rest go up. Both are rounded to BF16, and
// `Activation::eight(p, gate, up)` of each eight is quantised to E4M3 with a scale for each 128 columns.
template <class Activation>
struct GatedEpilogue {
  static constexpr bool kGated = true;

  static __forceinline__ uint4 activate(const auto& p, const uint4& gate, const uint4& up) {
    return Activation::eight(p, gate, up);
  }

  // For `row` of the tile, and the `block`th 128 columns of the output.
  static __forceinline__ void store_scale(const auto& p, const Tile& tile, u32 row, u32 block,
                                          GroupScale scale) {
    scale.store(p.out_scales.row(tile.expert, tile.first_row + row), p.out_scales.word_stride, block,
                p.n / (2 * kScaleBlock), p.packed);
  }

  static __forceinline__ void invalidate_row(const auto& p, u32 row) {
    fill_row_with_nan<kGated>(p, row);
    u32* const words = p.out_scales.row(row / p.alignment, row);
#pragma unroll 1
    for (u32 word = lane_index(); word * (p.packed ? 8 : 2) * kScaleBlock < p.n; word += 32)
      words[u64{word} * p.out_scales.word_stride] = kInvalidWord;
  }
};

// Whichever `p.gating` describes. The shortcut gives the same bits for less arithmetic, but in a short kernel
// its branch costs more in cold instruction fetches.
template <bool kShortcut>
struct AnyGating {
  static __forceinline__ uint4 eight(const auto& p, const uint4& gate, const uint4& up) {
    if (kShortcut && p.gating.is_swiglu) return swiglu_eight(gate, up);
    const auto pair = [&](u32 gates, u32 ups) {
      return pack_bf16(gated(p.gating, low_bf16(gates), low_bf16(ups)),
                       gated(p.gating, high_bf16(gates), high_bf16(ups)));
    };
    return {pair(gate.x, up.x), pair(gate.y, up.y), pair(gate.z, up.z), pair(gate.w, up.w)};
  }
};

}  // namespace ingot::kernels::gemm
