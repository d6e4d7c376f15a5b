// The FP8 mainloop for calls with fewer tiles than SMs, where the time is the reading of the weights. The
// launch chooses the cluster's size, whose blocks split K, and how many of a tile's 128 weight rows are used.
//
// Swap-AB: a thread holds one column of the output for all tokens, and applies the scales of either format in
// registers, each weight row's own. The blocks then leave their sums in shared memory, and each adds those of
// some of the tokens through DSMEM, in the order of the ranks. That needs no workspace.
#pragma once

#include "kernels/common/f32x2.cuh"
#include "kernels/gemm/sm100/fp8_pipeline.cuh"
#include "kernels/gemm/weights/fp8_scales.cuh"

namespace ingot::kernels::gemm::sm100 {

template <class C>
struct Fp8SplitK {
  using Config = C;
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  static constexpr u32 kEpilogueWarps = 4;
  static_assert(kTileN == tcgen05::kLanes && C::kCluster == kSizedAtLaunch);

  using Pipeline = Fp8Pipeline<C, kEpilogueWarps, kTensorColumns / kTileN>;
  using KRange = typename Pipeline::KRange;

  // For each of a few K blocks, the tokens' scales and then the weight rows'.
  static constexpr u32 kGroupBlocks = 4;
  using Scales = Ring<float[kGroupBlocks][kTileM + kTileN], 2>;

  // One block's sums for a chunk of tokens. The slots need no release: a block writes one again only when all
  // have filled the other, which they do after storing what they read of this one.
  static constexpr u32 kChunkTokens = 32;
  using Partials = Ring<float[kChunkTokens][kTileN], 2>;

  // Of a row of the output, as pairs of BF16, for each lane of a half-warp.
  static constexpr u32 kPieces = kTileN / 8;

  struct Shared : Pipeline {
    Scales scales;
    Partials partials;
    uint4 gates[Epilogue::kGated ? kTileM : 1][kPieces];

    __forceinline__ void init(const Params& p, u32 warp) {
      if (warp == Pipeline::kScaleFetcher) scales.init(32, 32 * kEpilogueWarps);
      if (warp == Pipeline::kMmaIssuer) partials.init(cluster_blocks<kSizedAtLaunch>() * kEpilogueWarps, 1);
      Pipeline::init(p, warp);
    }
  };

  static __forceinline__ void fetch_scales(const Params& p, const LaunchState& /*launch*/, Shared& shared) {
    constexpr u32 kWords = (kTileM + kTileN) / 32;
    const KRange range(p);
    Cursor<Scales> group{shared.scales};
    for_each_tile(shared.queue, [&](const Tile& queued, const u32*) {
      const Tile tile = queued;
      const auto word_of = [&](u32 index, u32 block) {
        const u64 word = p.packed ? block / 4 : block;
        const u32 row = index * 32 + lane_index();
        if (index >= kTileM / 32)
          return weight_scales(p, tile.expert,
                               tile.first_column + row - kTileM)[word * p.b_scales.word_stride];
        return p.a_scales.row(tile.expert,
                              tile.first_row + min(row, tile.rows - 1))[word * p.a_scales.word_stride];
      };
#pragma unroll 1
      for (u32 first = range.first; first < range.end; first += kGroupBlocks) {
        u32 words[kGroupBlocks][kWords];
#pragma unroll
        for (u32 i = 0; i < kGroupBlocks * kWords; ++i)
          words[i / kWords][i % kWords] = word_of(i % kWords, min(first + i / kWords, range.end - 1));
        group.wait_empty();
#pragma unroll
        for (u32 i = 0; i < kGroupBlocks * kWords; ++i) {
          const u32 word = words[i / kWords][i % kWords];
          group.slot().data[i / kWords][i % kWords * 32 + lane_index()] =
              p.packed ? from_ue8m0(word >> (first + i / kWords) % 4 * 8 & 0xFF) : __uint_as_float(word);
        }
        group.publish();
      }
    });
  }

  static __forceinline__ void multiply(const Params& p, Shared& shared, u32 base) {
    shared.template multiply_unscaled<true>(p, base);
  }

  struct EpilogueWarp {
    static constexpr u32 kChunks = kTileM / kChunkTokens;
    using Sums = float[kChunks][kChunkTokens];

    const Params& p;
    Shared& shared;
    u32 warp;
    u32 base;
    KRange range{p};
    u32 splits = cluster_blocks<kSizedAtLaunch>();
    Cursor<typename Pipeline::Accumulators> accumulator{shared.accumulators};
    Cursor<Scales> group{shared.scales};
    Cursor<Partials> partial{shared.partials};

    __forceinline__ void accumulate(Sums& sums, u32 rows) {
#pragma unroll 1
      for (u32 block = range.first; block < range.end; ++block) {
        const u32 in_group = (block - range.first) % kGroupBlocks;
        if (in_group == 0) group.wait_full();
        const float* const scales = group.slot().data[in_group];
        const float own = scales[kTileM + threadIdx.x];
        const u32 product = tcgen05::address_of(base, warp * 32, accumulator.index() * kTileN);
        await_result(accumulator);
#pragma unroll
        for (u32 chunk = 0; chunk < kChunks; ++chunk) {
          if (chunk * kChunkTokens >= rows) break;
          float values[kChunkTokens];
          tcgen05::load(product + chunk * kChunkTokens, values);
#pragma unroll
          for (u32 i = 0; i < kChunkTokens; i += 4) {
            const float4 tokens = *reinterpret_cast<const float4*>(scales + chunk * kChunkTokens + i);
            fma_f32x2(sums[chunk] + i, values + i, mul_f32x2(f32x2(tokens.x, tokens.y), f32x2(own, own)));
            fma_f32x2(sums[chunk] + i + 2, values + i + 2,
                      mul_f32x2(f32x2(tokens.z, tokens.w), f32x2(own, own)));
          }
        }
        hand_back(accumulator);
        if (in_group == kGroupBlocks - 1 || block + 1 == range.end) group.release();
      }
    }

    // This lane's eight columns of a token of the chunk, from all blocks.
    __forceinline__ uint4 add_partials(u32 token) const {
      const auto* const own =
          reinterpret_cast<const float4*>(partial.slot().data[token]) + lane_index() % 16 * 2;
      float4 total[2] = {};
#pragma unroll 4
      for (u32 rank = 0; rank < splits; ++rank) {
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
          const float4 part = in_block(rank, own[i]);
          total[i] = {total[i].x + part.x, total[i].y + part.y, total[i].z + part.z, total[i].w + part.w};
        }
      }
      return {pack_bf16(total[0].x, total[0].y), pack_bf16(total[0].z, total[0].w),
              pack_bf16(total[1].x, total[1].y), pack_bf16(total[1].z, total[1].w)};
    }

    // Each half-warp has a row of the tile.
    __forceinline__ void store(const Tile& tile, u32 row, bool live, const uint4& values) const {
      const u32 piece = lane_index() % 16;
      if constexpr (!Epilogue::kGated) {
        if (live && piece * 8 < min(p.tile_n, p.n - tile.first_column))
          output_at<uint4>(p, tile.first_row + row, (tile.first_column + piece * 8) * 2) = values;
      } else if (from_lane(tile.first_column, 0) < p.n / 2) {
        if (live) shared.gates[row][piece] = values;
      } else {
        const u32 column = tile.first_column - p.n / 2;
        const uint4 h = Epilogue::activate(p, live ? shared.gates[row][piece] : uint4{}, values);
        const GroupScale scale(largest_in_half_warp(h), p.packed);
        if (!live) return;
        if (piece == 0) Epilogue::store_scale(p, tile, row, column / kScaleBlock, scale);
        output_at<uint2>(p, tile.first_row + row, column + piece * 8) = {scale.quantize(h.x, h.y),
                                                                         scale.quantize(h.z, h.w)};
      }
    }

    // The chunk's tokens are dealt to the blocks in turn, and a block's to its half-warps.
    __forceinline__ void reduce(const Tile& tile, u32 first_row, u32 tokens, u32 live) {
      __syncwarp();
      if (lane_index() < splits) partial.full().release_to_block(lane_index());
      partial.full().acquire_from_cluster(partial.parity);
#pragma unroll 1
      for (u32 first = 2 * warp * splits + blockIdx.x % splits; first < tokens;
           first += 2 * kEpilogueWarps * splits) {
        const u32 token = first + lane_index() / 16 * splits;
        store(tile, first_row + token, token < tokens && (live >> token & 1),
              add_partials(min(token, tokens - 1)));
        __syncwarp();
      }
      partial.advance();
    }

    __forceinline__ void run(const Tile& tile, const u32* live) {
      const u32 rows = from_lane(tile.rows, 0);
      Sums sums = {};
      accumulate(sums, rows);
#pragma unroll
      for (u32 chunk = 0; chunk < kChunks; ++chunk) {
        if (chunk * kChunkTokens >= rows) break;
        const u32 tokens = min(rows - chunk * kChunkTokens, kChunkTokens);
#pragma unroll
        for (u32 token = 0; token < kChunkTokens; ++token) {
          if (token % 8 == 0 && token >= tokens) break;
          partial.slot().data[token][threadIdx.x] = sums[chunk][token];
        }
        reduce(tile, chunk * kChunkTokens, tokens, live[chunk]);
      }
    }
  };
};

}  // namespace ingot::kernels::gemm::sm100
