// From TMEM, where a thread holds a row, to global memory, where a warp should write along rows.
#pragma once

#include "kernels/common/tensor_memory.cuh"
#include "kernels/gemm/epilogues/fp8.cuh"

namespace ingot::kernels::gemm::sm100 {

template <u32 kPieces>
struct RowBuffer : SwizzledRows<kPieces> {
  using SwizzledRows<kPieces>::piece;

  // Into this thread's row.
  __forceinline__ void put_bf16(u32 first_piece, const float (&values)[32]) {
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const float* v = values + i * 8;
      piece(lane_index(), first_piece + i) = {pack_bf16(v[0], v[1]), pack_bf16(v[2], v[3]),
                                              pack_bf16(v[4], v[5]), pack_bf16(v[6], v[7])};
    }
  }

  // 64 columns, given as pairs of BF16.
  __forceinline__ void put_e4m3(u32 first_piece, const u32 (&pairs)[32], GroupScale scale) {
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const u32* v = pairs + i * 8;
      piece(lane_index(), first_piece + i) = {scale.quantize(v[0], v[1]), scale.quantize(v[2], v[3]),
                                              scale.quantize(v[4], v[5]), scale.quantize(v[6], v[7])};
    }
  }

  // Writes the rows that have a bit in `live`, up to `end_byte` of the output's rows.
  __forceinline__ void flush(const auto& p, u32 first_row, u32 live, u32 first_byte, u32 end_byte) {
    const u32 index = lane_index() % kPieces;
    const u32 byte = first_byte + index * 16;
    __syncwarp();
#pragma unroll
    for (u32 step = 0; step < 32; step += 32 / kPieces) {
      const u32 row = step + lane_index() / kPieces;
      if (byte < end_byte && (live >> row & 1))
        output_at<uint4>(p, first_row + row, byte) = piece(row, index);
    }
    __syncwarp();
  }
};

__forceinline__ void round_to_pairs(const float (&values)[32], u32* pairs) {
#pragma unroll
  for (u32 i = 0; i < 16; ++i) pairs[i] = pack_bf16(values[2 * i], values[2 * i + 1]);
}

// Replaces 16 pairs of gate values by their activations, and folds those into the row's amax.
template <class Epilogue>
__forceinline__ void activate(const auto& p, u32* pairs, const float (&up)[32], u32& magnitudes) {
#pragma unroll
  for (u32 i = 0; i < 16; i += 4) {
    const auto ups = [&](u32 j) { return pack_bf16(up[2 * (i + j)], up[2 * (i + j) + 1]); };
    const uint4 h = Epilogue::activate(p, {pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]},
                                       {ups(0), ups(1), ups(2), ups(3)});
    const u32 words[] = {h.x, h.y, h.z, h.w};
#pragma unroll
    for (u32 j = 0; j < 4; ++j) magnitudes = larger_magnitudes(magnitudes, pairs[i + j] = words[j]);
  }
}

}  // namespace ingot::kernels::gemm::sm100
