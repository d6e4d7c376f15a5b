// Quantising blocks to E2M1. Every kernel that does so goes through here, so fused and separate steps give
// the same bits, on every target. docs/quantize.md has the arithmetic.
#pragma once

#include "kernels/common/fp4_scales.h"
#include "kernels/common/invalid.cuh"
#include "kernels/common/quantize.cuh"

namespace ingot::kernels {

constexpr float kLargestE2M1 = 6;
constexpr u32 kE2M1PerWord = 8;
constexpr u32 kAllSixes = 0x77777777;

// Eight values times `inverse`, the first in the lowest bits. Each product's magnitude is rounded up to FP32,
// and then to the nearest code with ties to even, which saturates. No product may be NaN.
__forceinline__ u32 pack_e2m1(const float* values, float inverse) {
  u32 word = 0;
#if __CUDA_ARCH__ >= 1000
  const auto product = [&](u32 i) { return copysignf(__fmul_ru(fabsf(values[i]), inverse), values[i]); };
  asm("{ .reg .b8 a, b, c, d;"
      "cvt.rn.satfinite.e2m1x2.f32 a, %2, %1; cvt.rn.satfinite.e2m1x2.f32 b, %4, %3;"
      "cvt.rn.satfinite.e2m1x2.f32 c, %6, %5; cvt.rn.satfinite.e2m1x2.f32 d, %8, %7;"
      "mov.b32 %0, {a, b, c, d}; }"
      : "=r"(word)
      : "f"(product(0)), "f"(product(1)), "f"(product(2)), "f"(product(3)), "f"(product(4)), "f"(product(5)),
        "f"(product(6)), "f"(product(7)));
  return word;
#else
  // The code of a magnitude v up to 8 is the least of 2v, v + 2 and v / 10 + 6, rounded. Adding 2^23 rounds
  // each into the low bits. The bits of 2^23 itself are taken off once, at the end.
  constexpr float kTenthRoundedDown = 0x1.999998p-4F;
  constexpr float kUnits = 0x1p23F;
  constexpr u32 kUnitsBits = 0x4B000000;
#pragma unroll
  for (int i = kE2M1PerWord - 1; i >= 0; --i) {
    const float eighth = __saturatef(__fmul_ru(fabsf(values[i]), inverse * 0.125F));
    const auto line = [&](float slope, float at_zero) {
      return __float_as_uint(fmaf(eighth, slope * 8, kUnits + at_zero));
    };
    const u32 code = min(min(line(2, 0), line(1, 2)), line(kTenthRoundedDown, 6));
    word = __funnelshift_l(__float_as_uint(values[i]), word, 1) * 8 + code;
  }
  return word - kUnitsBits * 0x11111111;
#endif
}

// The sign is ignored.
__forceinline__ float from_nvfp4_scale(u32 code) { return unpack_fp16(fp16_from_e4m3(code & 0x7F).x).x; }

constexpr float kLargestFinite = 0x1.FFFFFEp127F;

// The amax of a block that kLanes neighbouring lanes hold, or NaN if any value is. With more
// lanes than one, the whole warp calls this.
template <int kLanes, u32 kCount>
__forceinline__ float largest_in_block(const float (&values)[kCount]) {
  float largest = fabsf(values[0]);
  const auto take = [&](float other) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(largest) : "f"(other)); };
#pragma unroll
  for (u32 i = 1; i < kCount; ++i) take(fabsf(values[i]));
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2)
    take(__shfl_xor_sync(kAllLanes, largest, distance));
  return largest;
}

// The largest amax that a global scale can serve. That of a tensor of zeros is infinite, and serves
// zeros.
__forceinline__ float limit_under(float global_scale) {
  return global_scale > kLargestFinite ? 0 : global_scale > 0 ? kLargestFinite : -1;
}

// What each block needs of a global scale.
struct alignas(8) GlobalScale {
  float factor;
  float limit;

  static __forceinline__ GlobalScale of(float given) {
    return {fminf(given, kLargestFinite), limit_under(given)};
  }
};

// What to count for an NVFP4 block that is invalid().
__forceinline__ Cause nvfp4_cause(float global_scale) {
  return limit_under(global_scale) > 0 ? Cause::kNotFinite : Cause::kGlobalScale;
}

// Both kinds of scale take largest_in_block(). That of an invalid() block is NaN, and its values become +6.
//
// A quotient is the magnitude times the scale's reciprocal, with the reciprocal rounded down and the product
// up. For each of E4M3's eight fractions, that rounds to E2M1 as the exact quotient does, at ties too.
class Nvfp4Scale {
 public:
  __forceinline__ Nvfp4Scale(float largest, GlobalScale global) : factor_(global.factor) {
    constexpr float kSixthHigh = 0x1.555554p-3F;
    constexpr auto kSixthLow = static_cast<float>(1.0 / kLargestE2M1 - kSixthHigh);
    const float scaled = largest * factor_;
    code_ = largest <= global.limit ? pack_e4m3(fmaf(scaled, kSixthHigh, scaled * kSixthLow), 0) : kNan;
    const float scale = from_nvfp4_scale(code_);
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(scale));
    inverse_ = __fmaf_rd(fmaf(-inverse, scale, 1), inverse, inverse);
  }

  [[nodiscard]] __forceinline__ u32 code() const { return code_; }
  [[nodiscard]] __forceinline__ bool invalid() const { return code_ == kNan; }

  // Applies the global scale too.
  [[nodiscard]] __forceinline__ u32 quantize_eight(const float* values) const {
    float scaled[kE2M1PerWord];
#pragma unroll
    for (u32 i = 0; i < kE2M1PerWord; ++i) scaled[i] = values[i] * factor_;
    const u32 word = pack_e2m1(scaled, inverse_);
    return code_ == 0 ? 0 : invalid() ? kAllSixes : word;
  }

 private:
  static constexpr u32 kNan = 0x7F;

  float factor_;
  u32 code_;
  float inverse_;
};

class Mxfp4Scale {
 public:
  // 6 is 1.5 * 2^2, so a fraction above a half carries into the next exponent.
  __forceinline__ explicit Mxfp4Scale(float largest)
      : code_(largest <= kLargestFinite ? max((__float_as_uint(largest) + 0x3FFFFF) >> 23, 2U) - 2 : kNan) {}

  [[nodiscard]] __forceinline__ u32 code() const { return code_; }
  [[nodiscard]] __forceinline__ bool invalid() const { return code_ == kNan; }

  [[nodiscard]] __forceinline__ u32 quantize_eight(const float* values) const {
    const u32 word = pack_e2m1(values, __uint_as_float((254 - code_) << 23));
    return invalid() ? kAllSixes : word;
  }

 private:
  static constexpr u32 kNan = 0xFF;

  u32 code_;
};

// The last of a row also clears the padding after it.
__forceinline__ void store_fp4_scale(u8* scales, const Fp4ScaleMap& map, u32 row, u32 column, u32 code) {
  u8* const byte = scales + map.offset(row, column);
  *byte = code;
  if (column + 1 != map.columns) return;
#pragma unroll
  for (u32 after = 1; after < 4; ++after) {
    if (column + after < map.padded_columns()) byte[after] = 0;
  }
}

// Shared among `threads` threads, which go through the last tiles in the order of memory. Tiled scales must
// be aligned to 4 bytes.
__forceinline__ void clear_fp4_padding_rows(u8* scales, const Fp4ScaleMap& map, u32 rows, u32 thread,
                                            u32 threads) {
  const u32 live = rows & (map.tile_rows() - 1);
  if (live == 0) return;
  u32* const runs = reinterpret_cast<u32*>(scales + map.row_start(rows - live));
#pragma unroll 1
  for (u32 run = thread; run < map.padded_columns() / 4 * map.tile_rows(); run += threads) {
    const u32 row = map.layout == Fp4Layout::k128x4 ? run / 4 % 32 + run % 4 * 32 : run % 8;
    if (row >= live) runs[run] = 0;
  }
}

}  // namespace ingot::kernels
