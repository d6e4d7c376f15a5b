// Multiplies a decoded chunk of weights by up to kRows tokens, on either kind of tensor-core instruction.
//
// Swap-AB: the weights are the MMA's M, from registers, and the tokens its N. A chunk of tokens lies in
// shared memory as rows of 128 bytes with the 128-byte swizzle. Only as many MMAs run as the tile's rows
// need.
#pragma once

#include "kernels/common/mma.cuh"
#include "kernels/common/wgmma_rs.cuh"
#include "kernels/gemm/weights/packed_decoder.cuh"

namespace ingot::kernels::gemm {

// By fragment, and then as wgmma's accumulators: four for each eight tokens.
template <u32 kRows>
using PanelSums = float[2][kRows / 2];

// Decoding that sank below wgmma's fence would serialise the MMAs.
using kernels::pin;
__forceinline__ void pin(DecodedFragment& weights) {
#pragma unroll
  for (u32 i = 0; i < kChunk / 8; ++i)
    asm volatile("" : "+r"(weights.upper[i]), "+r"(weights.lower[i])::"memory");
}

// Each kind has `with_rows(rows, body)`, which runs `body(mma)`. For 16-bit tokens,
// `mma(sums, decode, chunk, tokens)` takes one chunk.

// mma.sync, which every target has. Each warp works alone.
template <bool kFp16, u32 kMostRows>
struct WarpMma {
  static constexpr u32 kRows = kMostRows;
  static constexpr u32 kTeamWarps = 1;

  u32 rows;
  // In a chunk, of this lane's row in each eight. A tile may have room for fewer than eight.
  u32 offsets[kRows / 8];

  static __forceinline__ void with_rows(u32 rows, auto body) {
    WarpMma mma{rows};
#pragma unroll
    for (u32 group = 0; group < kRows / 8; ++group) {
      const u32 row = min(group * 8 + lane_index() % 8, rows - 1);
      mma.offsets[group] = row * 128 + (lane_index() / 8 ^ row % 8) * 16;
    }
    body(mma);
  }

  __forceinline__ void operator()(PanelSums<kRows>& sums, const auto& decode, const u8* chunk,
                                  u32 tokens) const {
    const DecodedFragment weights[] = {decode(chunk, 0), decode(chunk, 1)};
#pragma unroll
    for (u32 group = 0; group < kRows / 8; ++group) {
      if (group != 0 && group * 8 >= rows) break;
      u32 halves[2][4];
      load_fragments(tokens + offsets[group], halves[0]);
      load_fragments(tokens + (offsets[group] ^ 64), halves[1]);
#pragma unroll
      for (u32 i = 0; i < 8; ++i) {
        const u32 pair = i / 2 * 2;
        mma<kFp16>(reinterpret_cast<float(&)[4]>(sums[i % 2][group * 4]), weights[i % 2].upper + pair,
                   weights[i % 2].lower + pair, halves[pair / 4] + pair % 4);
      }
    }
  }
};

// The sizes of wgmma that `Sized` comes in.
template <template <bool, u32> class Sized, bool kFp16, u32 kMostRows>
struct WarpgroupRows {
  static constexpr u32 kRows = kMostRows;
  static constexpr u32 kTeamWarps = 4;

  static __forceinline__ void with_rows(u32 rows, auto body) {
    if (rows > 96) return body(Sized<kFp16, 128>());
    if (rows > 64) return body(Sized<kFp16, 96>());
    if (rows > 32) return body(Sized<kFp16, 64>());
    body(Sized<kFp16, 32>());
  }
};

// Hopper's wgmma. The first fragment's MMAs run while the second is decoded, and another warpgroup's fill the
// gaps. None outlasts its chunk, or each format's loop would hold registers of its own throughout.
template <bool kFp16, u32 kRows>
struct WarpgroupMma : WarpgroupRows<WarpgroupMma, kFp16, kRows> {
  __forceinline__ void operator()(PanelSums<kRows>& sums, const auto& decode, const u8* chunk,
                                  u32 tokens) const {
    pin(sums[0]);
    pin(sums[1]);
    const u64 descriptor = WgmmaTile::descriptor_at(tokens);
#pragma unroll
    for (u32 fragment = 0; fragment < 2; ++fragment) {
      DecodedFragment weights = decode(chunk, fragment);
      pin(weights);
      wgmma_begin();
#pragma unroll
      for (u32 pair = 0; pair < 8; pair += 2)
        wgmma_16<kFp16>(sums[fragment], weights.upper + pair, weights.lower + pair, descriptor + pair);
      wgmma_commit();
    }
    wgmma_wait_until<0>();
    pin(sums[0]);
    pin(sums[1]);
  }
};

// E4M3 codes as they are, by E4M3 tokens (W8A8). The tensor cores keep only 14 bits of a sum, so each span of
// K is summed apart and promoted, which also applies its scales. Another warpgroup's MMAs run meanwhile.
template <bool kFp16, u32 kRows>
struct WarpgroupFp8Mma : WarpgroupRows<WarpgroupFp8Mma, kFp16, kRows> {
  // Takes up to two chunks, whose tokens share their rows of 128 bytes.
  __forceinline__ void operator()(PanelSums<kRows>& sums, const PackedLayout& layout, const u8* chunk,
                                  u32 tokens, i32 chunks) const {
    if (chunks == 2 && layout.group > kChunk) return add_span<2>(sums, layout, chunk, tokens);
#pragma unroll 1
    for (; chunks > 0; --chunks, chunk += layout.chunk_bytes, tokens += kChunk)
      add_span<1>(sums, layout, chunk, tokens);
  }

 private:
  template <u32 kChunks>
  static __forceinline__ void add_span(PanelSums<kRows>& sums, const PackedLayout& layout, const u8* chunk,
                                       u32 tokens) {
    constexpr Format kFormat = Format::kFp8Block;
    const u64 descriptor = WgmmaTile::descriptor_at(tokens);
#pragma unroll
    for (u32 fragment = 0; fragment < 2; ++fragment) {
      uint4 codes[2 * kChunks];
#pragma unroll
      for (u32 i = 0; i < 2 * kChunks; ++i)
        codes[i] = codes_of_lane(kFormat, chunk + i / 2 * layout.chunk_bytes, fragment, i % 2);
      float2 scales = {top_scale(kFp16), top_scale(kFp16)};
      if (layout.format == kFormat) scales = unpack_pair(kFp16, scales_of_lane(kFormat, chunk)[fragment]);
      scales = {scales.x * e4m3_unit(kFp16), scales.y * e4m3_unit(kFp16)};
      float span[kRows / 2];
      wgmma_begin();
#pragma unroll
      for (u32 i = 0; i < 2 * kChunks; ++i) wgmma_e4m3(span, codes[i], descriptor + 2 * i, i != 0);
      wgmma_commit();
      wgmma_wait_until<0>();
      pin(span);
#pragma unroll
      for (u32 i = 0; i < kRows / 2; ++i)
        sums[fragment][i] = fmaf(span[i], i % 4 < 2 ? scales.x : scales.y, sums[fragment][i]);
      pin(sums[fragment]);
    }
  }
};

}  // namespace ingot::kernels::gemm
