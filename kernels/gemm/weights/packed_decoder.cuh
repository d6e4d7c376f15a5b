// From a packed chunk in shared memory to a warp's MMA operands.
#pragma once

#include "kernels/common/halves.cuh"
#include "kernels/gemm/weights/packed_codes.cuh"

namespace ingot::kernels::gemm {

// A lane's pairs, by fragment, then upper or lower row, then along K.
struct DecodedChunk {
  u32 pairs[2][2][kChunk / 8];
};

template <bool kFp16>
class PackedDecoder {
 public:
  // One program serves all formats, so a call can mix them. The branch costs a few percent of a chunk.
  static __forceinline__ void decode(Format format, u32 group, const uint4* chunk, DecodedChunk& out) {
    switch (format) {
      using enum Format;
      case kMxfp4: return decode<kMxfp4>(group, chunk, out);
      case kNvfp4: return decode<kNvfp4>(group, chunk, out);
      case kInt4: return decode<kInt4>(group, chunk, out);
      case kFp8Block: return decode<kFp8Block>(group, chunk, out);
      case kFp8Channel: return decode<kFp8Channel>(group, chunk, out);
      case kMxfp8: return decode<kMxfp8>(group, chunk, out);
      default: return decode<kHalf>(group, chunk, out);
    }
  }

 private:
  // The upper and the lower row's scale, for 16 columns.
  template <Format kFormat>
  static __forceinline__ u32 scale_pair(const u32 (&sets)[2], u32 step) {
    if constexpr (!has_scales(kFormat)) return pack_pair(kFp16, top_scale(kFp16), top_scale(kFp16));
    if constexpr (!has_byte_scales(kFormat)) return sets[step / 2];
    const u32 index = kFormat == Format::kNvfp4 ? step : step / 2;
    constexpr i32 kShift = byte_scale_shift(kFp16);
    return Field{index % 2 == 0 ? kShift : kShift - 8, 0xFFU << kShift}.from(sets[index / 2]) |
           byte_scale_base(kFp16) * 0x10001;
  }

  template <Format kFormat>
  static __forceinline__ u32 scaled(u32 pair, u32 scales, bool lower) {
    if constexpr (kFormat == Format::kHalf) return pair;
    if constexpr (kFormat != Format::kInt4) return times<kFp16>(pair, twice(scales, lower));
    // Codes are offset by 8. That times a scale is exact, so there is one rounding.
    const u32 offsets = times<kFp16>(scales, 0x80808008);
    return times_plus<kFp16>(pair, twice(scales, lower), twice(offsets, lower));
  }

  template <Format kFormat>
  static __forceinline__ void decode(u32 group, const uint4* chunk, DecodedChunk& out) {
    constexpr u32 kVectors = bits_of(kFormat) / 4;
    constexpr u32 kWordPairs = 4 / kVectors;
    uint2 first_set{};
    uint2 last_set{};
    if constexpr (has_scales(kFormat)) {
      const uint2* const scales =
          reinterpret_cast<const uint2*>(chunk + 2 * kVectors * 32) + lane_index() / 4;
      const bool two_sets = has_byte_scales(kFormat) ? kFormat == Format::kNvfp4 : group < kChunk;
      first_set = scales[0];
      last_set = scales[two_sets ? 8 : 0];
    }
    const u32 sets[2][2] = {{first_set.x, last_set.x}, {first_set.y, last_set.y}};
#pragma unroll
    for (u32 vector = 0; vector < 2 * kVectors; ++vector) {
      const uint4 loaded = chunk[vector * 32 + lane_index()];
      const u32 words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
      const u32 fragment = vector / kVectors;
#pragma unroll
      for (u32 i = 0; i < 4 * kWordPairs; ++i) {
        const u32 index = vector % kVectors * 4 * kWordPairs + i;
        const auto [first, second] = fields_of(kFormat, kFp16, i % kWordPairs);
        const u32 word = words[i / kWordPairs];
        out.pairs[fragment][index % 2][index / 2] =
            scaled<kFormat>(first.from(word) | second.from(word),
                            scale_pair<kFormat>(sets[fragment], index / 4), index % 2 != 0);
      }
    }
  }
};

}  // namespace ingot::kernels::gemm
