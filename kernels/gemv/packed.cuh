// Packed weights of any format. A step is one fragment of as many chunks as fill it. A row's words are its
// factor and its bias.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/mma.cuh"
#include "kernels/gemm/weights/packed_decoder.cuh"
#include "kernels/gemv/spans.cuh"

namespace ingot::kernels::gemv {

template <class Decoder, bool kFp16>
struct PackedFormat {
  static constexpr u32 kFragmentBytes = Decoder::kVectors * 512;  // of a chunk's codes
  static constexpr u32 kChunks = kStepBytes / kFragmentBytes;

  Decoder decoder;

  static __forceinline__ void load(const Matrix& matrix, Place from, Step step, u32 stage) {
    const gemm::PackedLayout& layout = matrix.packed;
    const u32 lane = lane_index();
    const u32 half = reinterpret_cast<u64>(from.words) / 8 % 2;
    const u32 left = layout.chunks - step.index * kChunks;
    const u8* const first = from.codes + (half * kFragmentBytes + lane * 16);
#pragma unroll
    for (u32 chunk = 0; chunk < kChunks; ++chunk) {
      if (chunk != 0 && chunk >= left) continue;
#pragma unroll
      for (u32 offset = 0; offset < kFragmentBytes; offset += 512) {
        copy_once_async(stage + lane / 8 * 128, lane % 8 * 16, chunk * kFragmentBytes + offset,
                        first + u64{chunk} * layout.chunk_bytes + offset);
      }
    }
    const u32 word = stage + kStepBytes + lane * 4;
    if (lane * 8 < layout.trailer_bytes) copy_word_async(word, from.words + (lane / 2 * 16 + lane % 2 * 4));
#pragma unroll
    for (i32 four = 0; four < (Decoder::kScaled ? i32{kChunks / 4} : 0); ++four) {
      const u32 chunk = four * 4 + lane / 8;
      const u8* const scales =
          from.codes + (chunk * layout.chunk_bytes + 2 * kFragmentBytes + lane % 8 * 8 + half * 4);
#pragma unroll
      for (u32 set = 0; set < 2; ++set) {
        if (chunk < left && (set == 0 || layout.chunk_bytes > 2 * kFragmentBytes + gemm::kScaleSetBytes))
          copy_word_async(word + kWordsBytes + set * kSetBytes + four * 128,
                          scales + set * gemm::kScaleSetBytes);
      }
    }
  }

  __forceinline__ StepSums multiply(const Matrix& matrix, u32 step, u32 stage, u32 tokens,
                                    uint2 /*pair*/) const {
    const u32 chunks = min(kChunks, matrix.packed.chunks - step * kChunks);
    const u32* const scales = shared_at<u32>(stage + kStepBytes + kWordsBytes) + lane_index() / 4;
    const u32 row = shared_address(shared_at(tokens + lane_index() / 8 * 16));
    float sums[2][4] = {};
#pragma unroll 2
    for (u32 chunk = 0; chunk < chunks; ++chunk) {
      const gemm::DecodedFragment weights =
          decoder(shared_at<uint4>(stage + chunk * kFragmentBytes), scales + chunk * 8, kSetBytes / 4);
#pragma unroll
      for (u32 pair = 0; pair < 8; pair += 4) {
        u32 inputs[4];
        load_fragments(row + chunk * 128 + pair * 16, inputs);
        mma<kFp16>(sums[0], weights.upper + pair, weights.lower + pair, inputs);
        mma<kFp16>(sums[1], weights.upper + pair + 2, weights.lower + pair + 2, inputs + 2);
      }
    }
    const float2* const words = shared_at<float2>(stage + kStepBytes) + lane_index() / 4;
    return {{sums_of(sums, 0, words[0]), sums_of(sums, 1, words[0])},
            step == 0 && matrix.packed.biased() ? words[8] : float2{}};
  }
};

template <bool kFp16>
struct PackedWeights {
  static constexpr bool kQuantized = false;
  static constexpr bool kBiased = true;

  // In the output, of the upper row of the lanes from 4 * index. A gate and its up row have one column.
  static __forceinline__ u32 column_of(bool has_gate, u32 fragment, u32 index) {
    return (fragment / 2 * 16 + index * 2 + fragment % 2) * (has_gate ? 1 : 2);
  }

  // The words' address also tells which of its panel's fragments it is.
  static __forceinline__ Place place(const Matrix& matrix, u32 fragment, u32 step) {
    const gemm::PackedLayout& layout = matrix.packed;
    const u8* const panel = matrix.weights + u64{fragment / 2} * layout.panel_bytes();
    return {panel + step * matrix.step_chunks * layout.chunk_bytes,
            panel + (layout.chunks * layout.chunk_bytes + fragment % 2 * 8)};
  }

  static __forceinline__ void with_format(const Matrix& matrix, auto body) {
    gemm::with_decoder<kFp16>(matrix.packed.format, matrix.packed.group,
                              [&]<class Decoder>(const Decoder& decoder)
                                  INGOT_INLINED { body(PackedFormat<Decoder, kFp16>{decoder}); });
  }
};

}  // namespace ingot::kernels::gemv
