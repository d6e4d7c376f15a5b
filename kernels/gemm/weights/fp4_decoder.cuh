// From FP4 and its scales to pairs of FP16 or BF16, without Blackwell's conversions.
//
// An E2M1 code whose bits are put at the sign, the two lowest bits of the exponent and the highest of the
// fraction is its value times a power of two, the subnormal included. One multiplication then applies the
// scale.
#pragma once

#include "kernels/common/halves.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/gemm/fp4_operands.h"

namespace ingot::kernels::gemm {

// Eight values. Pair j holds values j and j + 4, which is as good as any order if both operands share it.
struct Pairs {
  u32 of[4];
};

// (first & mask) | (second & ~mask), which the compiler would take apart.
template <u32 kMask>
__forceinline__ u32 blend(u32 first, u32 second) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xE4;" : "=r"(result) : "r"(first), "r"(second), "n"(kMask));
  return result;
}

__forceinline__ Pairs pairs_from_row_order(const uint4& words) {
  return {{__byte_perm(words.x, words.z, 0x5410), __byte_perm(words.x, words.z, 0x7632),
           __byte_perm(words.y, words.w, 0x5410), __byte_perm(words.y, words.w, 0x7632)}};
}

__forceinline__ uint4 row_order(const Pairs& pairs) {
  const u32* of = pairs.of;
  return {__byte_perm(of[0], of[1], 0x5410), __byte_perm(of[2], of[3], 0x5410),
          __byte_perm(of[0], of[1], 0x7632), __byte_perm(of[2], of[3], 0x7632)};
}

__forceinline__ u32 word_of(const uint4& words, u32 index) {
  const u32 all[] = {words.x, words.y, words.z, words.w};
  return all[index];
}

// A value is exact, or not finite.
template <bool kMx, bool kFp16>
struct Fp4Decoder {
  static constexpr bool kIsFp16 = kFp16;
  static constexpr u32 kBlock = fp4_block(kMx);
  // The runs of four scales in a slab.
  static constexpr u32 kRuns = kSlab / kBlock / 4;
  // Whether finite data can leave the range, so that the epilogue must mend some columns.
  static constexpr bool kMended = kMx && kFp16;
  // What decoded values lack: no scale could make up all of the codes' power of two.
  static constexpr float kGain = kMx ? 1 : kFp16 ? 0x1p14F : 0x1p8F;

  // A lane takes 32 values of a slab: two scales of a run, or one, which comes in both halves.
  static __forceinline__ u32 run_of(u32 quarter) { return kMx ? 0 : quarter / 2; }
  static __forceinline__ u32 own_codes(u32 run, u32 quarter) {
    return kMx ? __byte_perm(run, 0, 0x4040 + quarter * 0x101) : run >> quarter % 2 * 16;
  }

  // Of own_codes(), for a lane whose values start `left` before the end of K. Padding may hold NaN.
  static __forceinline__ u32 live_codes(i32 left) {
    if constexpr (kMx) return left > 0 ? 0xFF : 0;
    return left > 16 ? 0x7F7F : left > 0 ? 0x7F : 0;
  }

  // The scales of a lane's first and last 16 values, as a pair.
  static __forceinline__ u32 scales(u32 codes, const uint4& values) {
    if constexpr (kMx) {
      const float scale = from_ue8m0(codes);
      if constexpr (!kFp16) return pack_bf16(scale, scale);
      // Below this, a half times the scale is less than FP16's least. Blocks of zeros often have such a
      // scale.
      constexpr float kLeast = 0x1p-23F;
      const bool zeros = ((values.x | values.y | values.z | values.w) & 0x77777777) == 0;
      return scale < kLeast && !zeros ? kInvalidWord : pack_fp16(scale, scale);
    }
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<u16>(codes)));
    if constexpr (kFp16) return pair;
    const auto [low, high] = unpack_fp16(pair);
    constexpr float kPower = 0x1p126F / kGain;
    return __byte_perm(__float_as_uint(low * kPower), __float_as_uint(high * kPower), 0x7632);
  }

  // Word `index` of a lane's four.
  static __forceinline__ Pairs decode(u32 word, u32 scale_pair, u32 index) {
    const u32 scale = kMx ? scale_pair : twice(scale_pair, index >= 2);
    Pairs pairs = spread(word);
#pragma unroll
    for (u32& pair : pairs.of) {
      if constexpr (kMx) pair = times<kFp16>(pair, kFp16 ? 0x74007400 : 0x7E807E80);  // 2^14, 2^126
      pair = times<kFp16>(pair, scale);
    }
    return pairs;
  }

  // Whether all of a warp's runs are of MXFP4 scales that can take up the codes' power of two, as those of
  // real weights can: at most 1, and for FP16 at least 2^-23. That saves a multiplication, and gives the same
  // bits.
  static __forceinline__ bool fold(const uint4& runs) {
    if constexpr (!kMx) return false;
    const auto outside = [](u32 run) { return kFp16 ? run | (0xE7E7E7E7 - run) : run; };
    return ballot(((outside(runs.x) | outside(runs.y) | outside(runs.z) | outside(runs.w)) & 0x80808080) !=
                  0) == 0;
  }

  // A lane's 32 values of each of some rows.
  template <u32 kRows>
  struct Rows {
    uint4 values[kRows];
    u32 runs[kRows];
    u32 live;     // live_codes()
    bool folded;  // fold(), of at least these runs

    // Calls use(decode), where decode(row, index) gives that word of a row.
    __forceinline__ void decode_for(auto use) const {
      u32 pairs[kRows];
      if (kMx && folded) {
#pragma unroll
        for (u32 row = 0; row < kRows; ++row) {
          const u32 code = own_codes(runs[row], threadIdx.x % 4);
          pairs[row] = kFp16 ? (code - 98 * 0x10001) << 10 : (code + 126 * 0x10001) << 7;
        }
        return use([&](u32 row, u32 index) {
          Pairs decoded = spread(word_of(values[row], index));
#pragma unroll
          for (u32& pair : decoded.of) pair = times<kFp16>(pair, pairs[row]);
          return decoded;
        });
      }
#pragma unroll
      for (u32 row = 0; row < kRows; ++row)
        pairs[row] = scales(own_codes(runs[row], threadIdx.x % 4) & live, values[row]);
      use([&](u32 row, u32 index) { return decode(word_of(values[row], index), pairs[row], index); });
    }
  };

  static __forceinline__ Pairs with_gain(Pairs pairs) {
#pragma unroll
    for (u32& pair : pairs.of) {
      if constexpr (!kMx) pair = times<kFp16>(pair, kFp16 ? 0x74007400 : 0x43804380);  // 2^14, 2^8
    }
    return pairs;
  }

 private:
  // Left shifts and products run on the multiplier, beside the half-rate pipe that the masks keep busy.
  static __forceinline__ Pairs spread(u32 word) {
    if constexpr (kFp16) {
      constexpr u32 kCode = 0x8E008E00;
      const u32 even = blend<0x80808080>(word << 4, word << 1);
      const u32 odd = blend<0x80808080>(word, word >> 3);
      return {{even << 8 & kCode, odd << 8 & kCode, even & kCode, odd & kCode}};
    }
    constexpr u32 kCode = 0x81C081C0;
    const u32 low = blend<0x88008800>(word << 8, word << 2);
    const u32 high = blend<0x88008800>(word, word >> 6);
    return {{low << 4 & kCode, low & kCode, high << 4 & kCode, high & kCode}};
  }
};

}  // namespace ingot::kernels::gemm
