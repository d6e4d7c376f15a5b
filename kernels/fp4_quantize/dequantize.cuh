// FP4 rows to BF16, FP16 or FP32.
#include "kernels/common/fp4.cuh"
#include "kernels/fp4_quantize/params.h"
#include "kernels/fp4_quantize/strips.cuh"

namespace ingot::kernels::fp4_quantize {

static_assert(kDecodedPerThread == kE2M1PerWord);

// Four codes, as the high bytes of their FP16, whose low bytes are 0.
__forceinline__ u32 high_bytes(u32 codes) {
  const u32 magnitudes = __byte_perm(0x3E3C3800, 0x46444240, codes & 0x7777);
  return magnitudes | __byte_perm(0x8000, 0, codes >> 3 & 0x1111);
}

template <Input kOutput>
__forceinline__ void store_decoded(const RowParams& p, u64 element, u32 word, float scale) {
  const auto pair = [&](u32 i) {
    const float2 both =
        unpack_fp16(__byte_perm(high_bytes(word >> i / 2 * 16), 0, i % 2 == 0 ? 0x1404 : 0x3424));
    return float2{both.x * scale, both.y * scale};
  };
  if constexpr (kOutput == Input::kFp32) {
    float4* const to = static_cast<float4*>(p.wide) + element / 4;
    to[0] = {pair(0).x, pair(0).y, pair(1).x, pair(1).y};
    to[1] = {pair(2).x, pair(2).y, pair(3).x, pair(3).y};
  } else {
    const auto packed = [&](u32 i) { return pack_pair(kOutput == Input::kFp16, pair(i).x, pair(i).y); };
    *reinterpret_cast<uint4*>(static_cast<u16*>(p.wide) + element) = {packed(0), packed(1), packed(2),
                                                                      packed(3)};
  }
}

struct Coded {
  u32 word = 0;
  u32 scale = 0;
};

// A word is so small that a thread needs several in flight to cover the latency. So each row of a strip
// stands for kRowsPerThread of the array's, whose scales share a sector in the 128x4 layout.
__forceinline__ u32 first_row(const Strip& strip) {
  return min(strip.row, Strip::kNoRow / kRowsPerThread) / kRowsApart * kPatchRows + strip.row % kRowsApart;
}

struct Batch {
  Coded words[kRowsPerThread];

  __forceinline__ Batch(const RowParams& p, const Strip& strip) {
    const u32 row = first_row(strip);
    const u32 k = strip.column * kDecodedPerThread;
    const u32 block = p.format == Format::kMxfp4 ? k / fp4_block(true) : k / fp4_block(false);
    const u8* const scale = p.scales + p.map.offset(row, block);
#pragma unroll
    for (u32 i = 0; i < kRowsPerThread; ++i) {
      if (row + i * kRowsApart >= p.m) continue;
      words[i] = {reinterpret_cast<const u32*>(p.q + u64{row + i * kRowsApart} * p.q_row_bytes)[strip.column],
                  scale[u64{i} * row_step(p.map)]};
    }
  }
};

// Returns this lane's count of blocks that the global scale cannot serve.
template <Input kOutput>
__forceinline__ u32 dequantize_words(const RowParams& p, Strip strip, Batch next, float factor, float limit) {
  u32 invalid = 0;
#pragma unroll 1
  for (;; next = Batch(p, strip)) {
    const u32 k = strip.column * kDecodedPerThread;
#pragma unroll 1
    while (first_row(strip) < p.m) {
      const Batch batch = next;
      u32 row = first_row(strip);
      strip.row += strip.step;
      next = Batch(p, strip);
#pragma unroll
      for (const Coded& coded : batch.words) {
        if (row >= p.m) break;
        float scale = p.format == Format::kMxfp4 ? from_ue8m0(coded.scale) : from_nvfp4_scale(coded.scale);
        if (scale > limit) {
          scale = __uint_as_float(kInvalidWord);
          if (k % fp4_block(false) == 0) ++invalid;
        }
        store_decoded<kOutput>(p, u64{row} * p.wide_row_stride + k, coded.word, scale * factor);
        row += kRowsApart;
      }
    }
    if (!strip.next()) return invalid;
  }
}

INGOT_KERNEL(const __grid_constant__ RowParams p, const LaunchState launch) {
  const Strip strip{p.k / kDecodedPerThread};
  join_stream_order(launch);
  const Batch first(p, strip);
  const float given = p.global_scale != nullptr ? *p.global_scale : 1;
  const float factor = p.inverse_global_scale ? given : __frcp_rn(given);
  const float limit = limit_under(p.inverse_global_scale ? __frcp_rn(given) : given);
  u32 invalid = 0;
  switch (p.wide_type) {
    case Input::kBf16: invalid = dequantize_words<Input::kBf16>(p, strip, first, factor, limit); break;
    case Input::kFp16: invalid = dequantize_words<Input::kFp16>(p, strip, first, factor, limit); break;
    default: invalid = dequantize_words<Input::kFp32>(p, strip, first, factor, limit);
  }
  count_invalid_in_warp(launch, Cause::kGlobalScale, invalid);
}

}  // namespace ingot::kernels::fp4_quantize
