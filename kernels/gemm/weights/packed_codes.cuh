// Where a code's bits lie in a packed word, for the decoder and for the packer.
//
// A code whose bits are put at the sign, the lowest bits of the exponent and the highest of the fraction of a
// 16-bit float is its value times a power of two, subnormals included. So is an integer in the lowest eight
// bits. The packer shuffles a word of 4-bit codes so that few shifts and masks do that, for both halves at
// once. E4M3 codes stay whole bytes, for FP8 MMAs.
#pragma once

#include "kernels/gemm/packed_operands.h"

namespace ingot::kernels::gemm {

// Some of a pair's bits: a word's, shifted left and masked in each half.
struct Field {
  i32 shift;
  u32 mask;

  __forceinline__ u32 from(u32 word) const { return shifted(word, shift) & mask * 0x10001; }
  __forceinline__ u32 into_word(u32 pair) const { return shifted(pair & mask * 0x10001, -shift); }

 private:
  static __forceinline__ u32 shifted(u32 word, i32 left) { return left >= 0 ? word << left : word >> -left; }
};

// A lane's `index`-th pair of a fragment. Pairs alternate between the two rows, and so do words of E4M3.
struct PairPlace {
  bool lower;
  u32 pair;  // of the row, along K

  static constexpr PairPlace of(Format format, u32 index) {
    if (bits_of(format) == 8) return {index / 2 % 2 != 0, index / 4 * 2 + index % 2};
    return {index % 2 != 0, index / 2};
  }
};

// Of a word's 16 / bits pairs. Not for E4M3.
struct PairFields {
  Field first;
  Field second;
};

constexpr PairFields fields_of(Format format, bool fp16, u32 pair) {
  if (format == Format::kHalf) return {{0, 0xFFFF}};
  // The lower row's values come out 16 times too large, which its factor undoes.
  if (format == Format::kInt4) return {{pair < 2 ? 0 : -8, 0xFU << pair % 2 * 4}};
  const i32 shift = 3 * static_cast<i32>(pair);
  return {{pair == 3 && !fp16 ? -3 : shift, fp16 ? 0x0E00U : 0x01C0U},
          {pair < 2 ? shift : static_cast<i32>(pair) - 1, 0x8000}};
}

template <Format kFormat, bool kFp16>
__forceinline__ u32 pair_in(u32 word, u32 pair) {
  if constexpr (bits_of(kFormat) == 8) {
    u32 extended;  // each code with its sign
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(word), "r"(pair == 0 ? 0x9180 : 0xB3A2));
    return Field{kFp16 ? 7 : 4, kFp16 ? 0xBF80U : 0x87F0U}.from(extended);
  } else {
    const auto [first, second] = fields_of(kFormat, kFp16, pair);
    return first.from(word) | second.from(word);
  }
}

// What pair_in() makes of an E4M3 code of 1.
constexpr float e4m3_unit(bool fp16) { return fp16 ? 0x1p-8F : 0x1p-120F; }

// A row's greatest scale is this or up to twice this, so that no decoded weight overflows.
constexpr float top_scale(bool fp16) { return fp16 ? 0x1p14F : 0x1p126F; }
// The bits that a byte scale leaves out in BF16, and where it lies.
constexpr u32 byte_scale_base(bool fp16) { return fp16 ? 0 : 0x7000; }
constexpr i32 byte_scale_shift(bool fp16) { return fp16 ? 7 : 4; }

// What a code of 1 with the top scale must be multiplied by to be 1.
constexpr float gain_of(Format format, bool fp16, bool lower) {
  if (format == Format::kInt4) return (fp16 ? 0x1p10F : 0x1p7F) / (lower ? 16.0F : 1.0F);
  return bits_of(format) == 8 ? 1 / (e4m3_unit(fp16) * top_scale(fp16)) : 1;
}

}  // namespace ingot::kernels::gemm
