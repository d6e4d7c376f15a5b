// The epilogue of swap-AB on stream-K, for a warp in which each lane holds one column of the output. The sums
// of a tile that clusters share meet in the workspace. The warp that arrives last adds them in the order of
// the clusters, and none waits.
//
// Config: Params, Decoder, Epilogue, kTileN, kCluster.
// Params: d, sizes, token_rows, sharing, partials, arrivals.
#pragma once

#include "kernels/common/warp.cuh"
#include "kernels/gemm/epilogues/alpha.cuh"
#include "kernels/gemm/rows/stream_k.cuh"

namespace ingot::kernels::gemm {

template <class C>
struct SharedColumns {
  using Epilogue = typename C::Epilogue;
  // What the last warp has in flight at a time.
  static constexpr u32 kAddedTokens = 16;
  static constexpr u32 kAddedParts = 4;

  const typename C::Params& p;
  Epilogue epilogue{p.d, C::Decoder::kGain};
  u32 slabs = ceil_div(p.sizes.k, kSlab);
  bool finite = true;  // the latest sum of this lane's column

  // Of 32 tokens from `first`, among the tile's `tokens`. The item's first row is the warp's.
  __forceinline__ void take(const Item& item, u32 first, u32 tokens, const float (&sums)[32]) {
    if (is_whole(item)) return store(item, first, tokens, sums);
    float4* const to = partial(item, blockIdx.x / C::kCluster, first);
#pragma unroll
    for (u32 i = 0; i < 32; i += 4) {
      if (first + i < tokens)
        __stcg(to + i / 4 * C::kTileN, float4{sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
    }
  }

  __forceinline__ void finish(const Item& item, u32 tokens) {
    if (!is_whole(item) && !add_parts(item, tokens)) return;
    if (!C::Decoder::kMended || ballot(!finite) == 0) return;
    __syncwarp();
#pragma unroll 1
    for (u32 i = 0; i < 32; i += 8) Epilogue::mend(p, item.first_row + i, item.first_token, tokens);
  }

 private:
  __forceinline__ bool is_whole(const Item& item) const { return item.end_slab - item.first_slab == slabs; }
  __forceinline__ u32 shared_tile(const Item& item) const { return item.tile - p.sharing.whole_tiles; }

  // This lane's sums of four tokens. Those of the next four are a tile's width further on.
  __forceinline__ float4* partial(const Item& item, u32 cluster, u32 token) const {
    return reinterpret_cast<float4*>(p.partials) +
           (((cluster + shared_tile(item)) * p.token_rows + token) / 4 * C::kTileN +
            item.first_row % C::kTileN + lane_index());
  }

  template <u32 kCount>
  __forceinline__ void store(const Item& item, u32 first, u32 tokens, const float (&sums)[kCount]) {
    const u32 column = item.first_row + lane_index();
    finite = column >= p.sizes.n || isfinite(sums[0]);
    if (column >= p.sizes.n) return;
#pragma unroll
    for (u32 i = 0; i < kCount; i += 2) {
      if (first + i >= tokens) break;
      const u32 pair = epilogue.pair(sums[i], sums[i + 1]);
      *element_at(p.d, item.first_token + first + i, column) = pair;
      if (first + i + 1 < tokens) *element_at(p.d, item.first_token + first + i + 1, column) = pair >> 16;
    }
  }

  // False unless this warp is the last.
  __forceinline__ bool add_parts(const Item& item, u32 tokens) {
    const u32 first_part = p.sharing.block_of(shared_tile(item) * slabs);
    const u32 last_part = p.sharing.block_of((shared_tile(item) + 1) * slabs - 1);
    u32 earlier = 0;
    __syncwarp();
    if (lane_index() == 0) {
      asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;"
                   : "=r"(earlier)
                   : "l"(p.arrivals + (shared_tile(item) * C::kTileN + item.first_row % C::kTileN) / 32)
                   : "memory");
    }
    __syncwarp();
    if (from_lane(earlier, 0) != last_part - first_part) return false;
#pragma unroll 1
    for (u32 first = 0; first < tokens; first += kAddedTokens) {
      float sums[kAddedTokens] = {};
#pragma unroll 1
      for (u32 part = first_part; part <= last_part; part += kAddedParts) {
        float4 quads[kAddedParts][kAddedTokens / 4];
#pragma unroll
        for (u32 i = 0; i < kAddedParts; ++i) {
          const float4* const from = partial(item, part + i, first);
#pragma unroll
          for (u32 j = 0; j < kAddedTokens / 4; ++j) {
            const bool live = part + i <= last_part && first + j * 4 < tokens;
            quads[i][j] = live ? __ldcg(from + j * C::kTileN) : float4{};
          }
        }
#pragma unroll
        for (const auto& of_part : quads) {
#pragma unroll
          for (u32 j = 0; j < kAddedTokens / 4; ++j) {
            sums[j * 4] += of_part[j].x;
            sums[j * 4 + 1] += of_part[j].y;
            sums[j * 4 + 2] += of_part[j].z;
            sums[j * 4 + 3] += of_part[j].w;
          }
        }
      }
      store(item, first, tokens, sums);
    }
    return true;
  }
};

}  // namespace ingot::kernels::gemm
