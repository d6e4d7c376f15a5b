// Where a code's bits lie in a packed word, for the decoder and for the packer.
//
// A code whose bits are put at the sign, the lowest bits of the exponent and the highest of the fraction of a
// 16-bit float is its value times a power of two, subnormals included. So is an integer in the lowest eight
// bits. The packer shuffles a word so that few shifts and masks do that, for both halves at once.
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

// A word holds 16 / bits pairs. They alternate between a fragment's upper and lower row.
struct PairFields {
  Field first;
  Field second;
};

constexpr PairFields fields_of(Format format, bool fp16, u32 pair) {
  if (format == Format::kHalf) return {{0, 0xFFFF}};
  // The lower row's values come out 16 times too large, which its factor undoes.
  if (format == Format::kInt4) return {{pair < 2 ? 0 : -8, 0xFU << pair % 2 * 4}};
  if (bits_of(format) == 8) {
    if (pair == 0) return {{0, fp16 ? 0xBF80U : 0x87F0U}};
    return fp16 ? PairFields{{7, 0x3F80}, {1, 0x8000}} : PairFields{{4, 0x80F0}, {-4, 0x0700}};
  }
  const i32 shift = 3 * static_cast<i32>(pair);
  return {{pair == 3 && !fp16 ? -3 : shift, fp16 ? 0x0E00U : 0x01C0U},
          {pair < 2 ? shift : static_cast<i32>(pair) - 1, 0x8000}};
}

// A row's greatest scale is this or up to twice this, so that no decoded weight overflows.
constexpr float top_scale(bool fp16) { return fp16 ? 0x1p14F : 0x1p126F; }
// The bits that a byte scale leaves out in BF16, and where it lies.
constexpr u32 byte_scale_base(bool fp16) { return fp16 ? 0 : 0x7000; }
constexpr i32 byte_scale_shift(bool fp16) { return fp16 ? 7 : 4; }

// What a code of 1 with the top scale must be multiplied by to be 1.
constexpr float gain_of(Format format, bool fp16, bool lower) {
  if (format == Format::kInt4) return (fp16 ? 0x1p10F : 0x1p7F) / (lower ? 16.0F : 1.0F);
  return bits_of(format) == 8 ? 0x1p-6F : 1;
}

}  // namespace ingot::kernels::gemm
