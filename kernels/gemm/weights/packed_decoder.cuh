// From a packed chunk in shared memory to a warp's MMA operands.
#pragma once

#include "kernels/common/halves.cuh"
#include "kernels/gemm/weights/packed_codes.cuh"

namespace ingot::kernels::gemm {

// A lane's pairs of one fragment's 16 rows, along K.
struct DecodedFragment {
  u32 upper[kChunk / 8];
  u32 lower[kChunk / 8];
};

__forceinline__ uint4 codes_of_lane(Format format, const u8* chunk, u32 fragment, u32 vector) {
  return reinterpret_cast<const uint4*>(chunk)[(fragment * bits_of(format) / 4 + vector) * 32 + lane_index()];
}

// In the first set.
__forceinline__ const u32* scales_of_lane(Format format, const u8* chunk) {
  return reinterpret_cast<const u32*>(chunk + code_bytes_of(format)) + lane_index() / 4 * 2;
}

template <Format kFormat, bool kFp16>
class PackedDecoder {
 public:
  static constexpr u32 kVectors = bits_of(kFormat) / 4;
  static constexpr bool kScaled = has_scales(kFormat);

  __forceinline__ explicit PackedDecoder(u32 group)
      : two_sets_(has_byte_scales(kFormat) ? kFormat == Format::kNvfp4 : group < kChunk) {}

  __forceinline__ DecodedFragment operator()(const u8* chunk, u32 fragment) const {
    return (*this)(reinterpret_cast<const uint4*>(chunk) + fragment * kVectors * 32,
                   scales_of_lane(kFormat, chunk) + fragment, kScaleSetBytes / 4);
  }

  // From the fragment's vectors, and the lane's word in the first set of scales.
  __forceinline__ DecodedFragment operator()(const uint4* vectors, const u32* scales, u32 set_words) const {
    constexpr u32 kWordPairs = 4 / kVectors;
    u32 sets[2] = {};
    if constexpr (has_scales(kFormat)) {
      sets[0] = scales[0];
      sets[1] = scales[two_sets_ ? set_words : 0];
    }
    DecodedFragment out;
#pragma unroll
    for (u32 vector = 0; vector < kVectors; ++vector) {
      const uint4 loaded = vectors[vector * 32 + lane_index()];
      const u32 words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (u32 i = 0; i < 4 * kWordPairs; ++i) {
        const auto [lower, pair] = PairPlace::of(kFormat, vector * 4 * kWordPairs + i);
        const u32 codes = pair_in<kFormat, kFp16>(words[i / kWordPairs], i % kWordPairs);
        (lower ? out.lower : out.upper)[pair] = scaled(codes, scale_pair(sets, pair / 2), lower);
      }
    }
    return out;
  }

 private:
  // The upper and the lower row's scale, for 16 columns.
  static __forceinline__ u32 scale_pair(const u32 (&sets)[2], u32 step) {
    if constexpr (!has_scales(kFormat)) return pack_pair(kFp16, top_scale(kFp16), top_scale(kFp16));
    if constexpr (!has_byte_scales(kFormat)) return sets[step / 2];
    const u32 index = kFormat == Format::kNvfp4 ? step : step / 2;
    constexpr i32 kShift = byte_scale_shift(kFp16);
    return Field{index % 2 == 0 ? kShift : kShift - 8, 0xFFU << kShift}.from(sets[index / 2]) |
           byte_scale_base(kFp16) * 0x10001;
  }

  static __forceinline__ u32 scaled(u32 pair, u32 scales, bool lower) {
    if constexpr (kFormat == Format::kHalf) return pair;
    if constexpr (kFormat != Format::kInt4) return times<kFp16>(pair, twice(scales, lower));
    // Codes are offset by 8. That times a scale is exact, so there is one rounding.
    const u32 offsets = times<kFp16>(scales, 0x80808008);
    return times_plus<kFp16>(pair, twice(scales, lower), twice(offsets, lower));
  }

  bool two_sets_;
};

// Runs `body(decoder)`. One program decodes every format, so a call can mix them.
template <bool kFp16>
__forceinline__ void with_decoder(Format format, u32 group, auto body) {
  using enum Format;
  if (bits_of(format) == 4) {
    if (format == kMxfp4) return body(PackedDecoder<kMxfp4, kFp16>(group));
    return format == kNvfp4 ? body(PackedDecoder<kNvfp4, kFp16>(group))
                            : body(PackedDecoder<kInt4, kFp16>(group));
  }
  if (!has_scales(format))
    return format == kHalf ? body(PackedDecoder<kHalf, kFp16>(group))
                           : body(PackedDecoder<kFp8Channel, kFp16>(group));
  format == kMxfp8 ? body(PackedDecoder<kMxfp8, kFp16>(group)) : body(PackedDecoder<kFp8Block, kFp16>(group));
}

}  // namespace ingot::kernels::gemm
