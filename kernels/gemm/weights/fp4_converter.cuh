// From FP4 and its scales to FP16 or BF16 in the order of K, by Blackwell's conversion to FP16. A pair of
// values takes two instructions for FP16, and three for BF16.
#pragma once

#include "kernels/gemm/weights/fp4_decoder.cuh"

namespace ingot::kernels::gemm {

// A value is exact, or not finite.
template <bool kMx, bool kFp16>
struct Fp4Converter {
  static constexpr bool kIsFp16 = kFp16;
  static constexpr u32 kBlock = fp4_block(kMx);
  static constexpr u32 kRuns = Fp4Decoder<kMx, kFp16>::kRuns;
  static constexpr bool kMended = Fp4Decoder<kMx, kFp16>::kMended;
  // What converted values lack. With it, BF16 holds every value at every scale.
  static constexpr float kGain = kFp16 ? 1 : 32;

  // Quarter `quarter` of a row's slab, into 16 pairs. `runs` are the row's scales for the slab.
  static __forceinline__ void convert(const uint4& codes, const u32 (&runs)[kRuns], u32 quarter, u32* pairs) {
    using Halves = Fp4Decoder<kMx, !kMx || kFp16>;
    const u32 own = Halves::own_codes(runs[Halves::run_of(quarter)], quarter) & Halves::live_codes(32);
    u32 scales = Halves::scales(own, codes);
    if constexpr (!kMx && !kFp16) scales = pack_bf16(unpack_fp16(scales).x, unpack_fp16(scales).y);
    const u32 offsets = times<false>(scales, 0xBF40BF40);  // -24 / 32
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const Pairs values = to_fp16(word_of(codes, i));
      const u32 scale = twice(scales, i >= 2);
#pragma unroll
      for (u32 j = 0; j < 4; ++j) {
        pairs[i * 4 + j] =
            kFp16 ? times<true>(values.of[j], scale) : to_bf16(values.of[j], scale, twice(offsets, i >= 2));
      }
    }
  }

 private:
  // Pair j holds values 2 * j and the next.
  static __forceinline__ Pairs to_fp16(u32 word) {
    Pairs pairs;
    asm("{ .reg .b8 a, b, c, d; mov.b32 {a, b, c, d}, %4;"
        "cvt.rn.f16x2.e2m1x2 %0, a; cvt.rn.f16x2.e2m1x2 %1, b;"
        "cvt.rn.f16x2.e2m1x2 %2, c; cvt.rn.f16x2.e2m1x2 %3, d; }"
        : "=r"(pairs.of[0]), "=r"(pairs.of[1]), "=r"(pairs.of[2]), "=r"(pairs.of[3])
        : "r"(word));
    return pairs;
  }

  // PTX converts E2M1 to BF16 only from CUDA 13.2 on. But v / 128 + 1.8125 in FP16 has the bits of
  // (v + 24) / 32 in BF16, and one more exact FMA applies the scale and takes off the 24.
  static __forceinline__ u32 to_bf16(u32 values, u32 scale, u32 offset) {
    u32 pair;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(values), "r"(0x20002000), "r"(0x3F403F40));
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(scale), "r"(offset));
    return pair;
  }
};

}  // namespace ingot::kernels::gemm
