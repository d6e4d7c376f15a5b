// Weights as a checkpoint has them: E4M3 with block scales, or 16 bits. A stage has two halves, each with 128
// bytes of each row, swizzled, the upper rows first. A row's words are those of the halves' scales.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/mma.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/gemv/spans.cuh"

namespace ingot::kernels::gemv {

// With kRagged, the last fragment may lack rows.
template <bool kFp8, bool kFp16, bool kRagged>
class RowMajorWeights {
 public:
  static constexpr bool kQuantized = kFp8;
  static constexpr bool kBiased = false;

  // In the output, of the upper row of the lanes from 4 * index. A gate and its up row have one column.
  static __forceinline__ u32 column_of(bool has_gate, u32 fragment, u32 index) {
    return (fragment * 8 + index) * (has_gate ? 1 : 2);
  }

  static __forceinline__ Place place(const Matrix& matrix, u32 fragment, u32 step) {
    const RowMajor& layout = matrix.row_major;
    const u32 row = fragment * 8 * layout.upper_step;
    return {matrix.weights + u64{row} * layout.row_bytes + step * 256,
            layout.scales + u64{row >> layout.scale_row_shift} * layout.scale_row_bytes +
                u64{layout.ue8m0 ? step / 2 : step * 2} * layout.scale_word_bytes};
  }

  static __forceinline__ void with_format(const Matrix& /*matrix*/, auto body) { body(RowMajorWeights()); }

  static __forceinline__ void load(const Matrix& matrix, Place from, Step step, u32 stage) {
    const RowMajor& layout = matrix.row_major;
    const u32 lane = lane_index();
    const u32 left = layout.row_bytes - step.index * 256;
    const u8* const first = from.codes + (lane / 8 * layout.upper_step * layout.row_bytes + lane % 8 * 16);
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const u32 row = i * 4 + lane / 8;
      const u32 later = i % 2 * 4 * layout.upper_step + i / 2 * layout.lower_offset;
      const bool exists = !kRagged || row % 8 * 2 + i / 2 + step.missing_rows < 16;
      const u8* const of_row = first + u64{later} * layout.row_bytes;
#pragma unroll
      for (u32 half = 0; half < 2; ++half) {
        copy_once_async(stage + lane / 8 * 128, (lane ^ lane / 8 ^ i * 4) % 8 * 16, half * 2048 + i * 512,
                        of_row + half * 128, exists && half * 128 + lane % 8 * 16 < left ? 16 : 0);
      }
    }
    if constexpr (!kFp8) return;
    const u32 row =
        (lane / 2 % 8 * layout.upper_step + lane % 2 * layout.lower_offset) >> layout.scale_row_shift;
    const bool next_word = lane >= 16 && !layout.ue8m0 && left > 128;
    copy_word_async(stage + kStepBytes + lane * 4, from.words + u64{row} * layout.scale_row_bytes +
                                                       (next_word ? layout.scale_word_bytes : 0));
  }

  static __forceinline__ StepSums multiply(const Matrix& matrix, u32 step, u32 stage, u32 tokens,
                                           uint2 pair) {
    StepSums result{};
#pragma unroll
    for (u32 half = 0; half < 2; ++half) {
      constexpr u32 kPitch = kFp8 ? 128 + 16 : 128;
      float sums[2][4] = {};
      multiply_half(stage + half * 2048, tokens + half * kPitch, sums);
      float2 factors = {1, 1};
      if constexpr (kFp8) {
        const uint2 words = shared_at<uint2>(stage + kStepBytes)[half * 8 + lane_index() / 4];
        factors = {__uint_as_float(words.x), __uint_as_float(words.y)};
        // The bytes after a row's last scale may be anything.
        const u32 block = min(step * 2 + half, (matrix.row_major.row_bytes - 1) / 128);
        if (matrix.row_major.ue8m0)
          factors = {block_scale(words.x, block, true), block_scale(words.y, block, true)};
      }
#pragma unroll
      for (u32 token = 0; token < 2; ++token) {
        const float scale =
            kFp8 ? *shared_at<float>((token == 0 ? pair.x : pair.y) + half * kPitch + 128) : 1;
        result.of_token[token] = plus_times(result.of_token[token], sums_of(sums, token, factors), scale);
      }
    }
    return result;
  }

 private:
  static __forceinline__ void multiply_half(u32 weights, u32 tokens, float (&sums)[2][4]) {
    const u32 lane = lane_index();
    u32 inputs[4];
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      u32 codes[4];
      load_fragments(
          shared_address(shared_at(weights + lane % 16 * 128 + ((i * 2 + lane / 16) ^ lane % 8) * 16)),
          codes);
      if (i % 2 == 0) load_fragments(shared_address(shared_at(tokens + i * 32 + lane / 8 * 16)), inputs);
      if constexpr (kFp8) {
        // Both operands have four neighbouring codes in a lane, and the order of K does not matter.
#pragma unroll
        for (u32 j = 0; j < 2; ++j) {
          const uint2 upper = fp16_from_e4m3(codes[2 * j]);
          const uint2 lower = fp16_from_e4m3(codes[2 * j + 1]);
          const uint2 right = fp16_from_e4m3(inputs[i % 2 * 2 + j]);
          const u32 pairs[] = {upper.x, upper.y, lower.x, lower.y, right.x, right.y};
          mma<true>(sums[j], pairs, pairs + 2, pairs + 4);
        }
      } else {
        const u32 pairs[] = {codes[0], codes[2], codes[1], codes[3]};
        mma<kFp16>(sums[i % 2], pairs, pairs + 2, inputs + i % 2 * 2);
      }
    }
  }
};

}  // namespace ingot::kernels::gemv
