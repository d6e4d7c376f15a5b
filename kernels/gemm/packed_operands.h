// Weights in the order in which a warp's MMAs take them. Host and device both compile this file.
//
// A matrix is a list of panels of 32 rows. A panel is its chunks of 64 columns and then a trailer, so any
// span of K is one copy. Lane l has four rows of a panel, from 4 * (l / 4): the upper and the lower row of
// two MMA fragments. In each 8 columns it has the pair from 2 * (l % 4). A vector of E4M3 codes is also the
// operand of an FP8 MMA, whose tokens must then have each 16 columns in the lanes' order.
//
//   chunk    uint4 codes[fragment][vector][lane], then uint2 scales[set][lane / 4], a word for each fragment
//   trailer  float factors[32], then float biases[32] if it has any
//
// A weight is its code, times its scale rounded to the tokens' type, times its row's factor. The scales are
// divided by a power of two so that a row's greatest fills the type's range.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::gemm {

constexpr u32 kPackedRows = 32;
constexpr u32 kChunk = 64;

// As ingot::WeightFormat.
enum class Format : u32 { kFp8Block, kFp8Channel, kMxfp8, kMxfp4, kNvfp4, kInt4, kHalf };

constexpr u32 bits_of(Format format) {
  return format == Format::kHalf ? 16 : format < Format::kMxfp4 ? 8 : 4;
}
constexpr bool has_scales(Format format) { return format != Format::kFp8Channel && format != Format::kHalf; }
// With 5 bits of exponent and 3 of fraction, which hold both E8M0 and E4M3. Other scales take 16 bits.
constexpr bool has_byte_scales(Format format) { return format >= Format::kMxfp8 && format <= Format::kNvfp4; }

constexpr u32 kScaleSetBytes = 64;
constexpr u32 code_bytes_of(Format format) { return kPackedRows * kChunk * bits_of(format) / 8; }

struct PackedLayout {
  Format format;
  u32 group;  // the columns that share a scale: 16, 32, 64, or 128 for a pair of chunks
  u32 panels;
  u32 chunks;
  u32 chunk_bytes;
  u32 trailer_bytes;

  static constexpr PackedLayout of(Format format, u32 group, u32 rows, u32 columns, bool biased) {
    const u32 sets = !has_scales(format) ? 0 : ceil_div(kChunk, group) / (has_byte_scales(format) ? 2 : 1);
    return {format,
            group,
            rows / kPackedRows,
            ceil_div(columns, kChunk),
            code_bytes_of(format) + sets * kScaleSetBytes,
            kPackedRows * 4 * (biased ? 2 : 1)};
  }

  [[nodiscard]] constexpr bool biased() const { return trailer_bytes > kPackedRows * 4; }
  [[nodiscard]] constexpr u32 panel_bytes() const { return chunks * chunk_bytes + trailer_bytes; }
  [[nodiscard]] constexpr u64 bytes() const { return u64{panels} * panel_bytes(); }
};

}  // namespace ingot::kernels::gemm
