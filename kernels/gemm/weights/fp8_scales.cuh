// Block scales, FP32 or UE8M0, on their way to warps that apply them in FP32. One producer warp fetches them
// a chunk of K at a time, in either layout and at any stride. On Hopper another multiplies each row's by the
// weights' and lays the products beside the operands, so that a consumer warp finds one factor for each row.
//
// Dense tiles are limited by shared memory's cycles, and every copy takes some, so each layout has the
// widest copies that its alignment allows.
//
// Params: a_scales, b_scales, packed, scale_words, a_scale_runs, b_scale_row_step, m, n, k_blocks.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/gemm/fp8_operands.h"
#include "kernels/gemm/tile_queue.cuh"

namespace ingot::kernels::gemm {

// Eight K-major scales are one memory sector.
constexpr u32 kChunkBlocks = 8;

// A scale of 0 is packed as code 0, which is 2^-127, so a subnormal product of packed scales is flushed.
__forceinline__ float scale_product(const auto& p, float of_row, float of_weights) {
  const float product = of_row * of_weights;
  return p.packed && product < 0x1p-126F ? 0 : product;
}

template <u32 kMaxRows, u32 kBlocksOfWeights = 1>
struct ScaleChunk {
  static constexpr u32 kWeightBlocks = kBlocksOfWeights;  // of 128 rows: one or two
  static constexpr u32 kPitch = kMaxRows + 4;             // so that one copy touches each bank once

  union {
    float by_block[kChunkBlocks][kPitch];     // or, packed, by word
    float4 by_row[kChunkBlocks / 4][kPitch];  // for ScaleRuns::kAlongK
  };
  alignas(16) float weights[kWeightBlocks][kChunkBlocks];

  // A row's scale times the weights', of a chunk that was fetched with p.a_scale_runs.
  __forceinline__ float factor(const auto& p, u32 row, u32 block, u32 weight_block) const {
    if (p.packed) {
      const auto scale = [&](float word) {
        return from_ue8m0(__float_as_uint(word) >> block % 4 * 8 & 0xFF);
      };
      return scale_product(p, scale(by_block[block / 4][row]), scale(weights[weight_block][block / 4]));
    }
    const float* const own =
        p.a_scale_runs == ScaleRuns::kAlongK ? &by_row[block / 4][row].x + block % 4 : &by_block[block][row];
    return *own * weights[weight_block][block];
  }
};

// A whole warp calls this once it has loaded all that it needs of a chunk.
template <class Chunks>
__forceinline__ void release_chunk(Cursor<Chunks>& chunk, ScaleRuns runs) {
  if (runs == ScaleRuns::kAlongM) fence_shared_for_tma();  // only those come by bulk copy
  chunk.release();
}

// The warp copies patches of rows by kWords, which coalesce in either layout. Each lane takes kWidth
// words of one row of a patch.
template <u32 kWords, u32 kWidth, class Chunk>
__forceinline__ void copy_scale_patches(const auto& p, const u32* first_row, u32 rows, u32 first_word,
                                        Chunk& chunk) {
  constexpr u32 kLanesPerRow = kWords / kWidth;
  constexpr u32 kPatchRows = 32 / kLanesPerRow;
  const u32 part = lane_index() % kLanesPerRow;
  const u32 word = first_word + part * kWidth;
  if (word >= p.scale_words) return;
  u32 row = lane_index() / kLanesPerRow;
  const u32* source = first_row + (u64{row} * p.a_scales.row_stride + u64{word} * p.a_scales.word_stride);
#pragma unroll 1
  for (; row < rows; row += kPatchRows, source += u64{kPatchRows} * p.a_scales.row_stride) {
    if constexpr (kWidth == 1) {
      copy_word_async(&chunk.by_block[part][row], source);
    } else {
      copy_four_words_async(&chunk.by_row[part][row], source);
    }
  }
}

// The last block of a cluster, and the second half of a wide tile, may lie wholly past N.
__forceinline__ const u32* weight_scales(const auto& p, u32 expert, u32 column) {
  const u32 row = min(column, p.n - 1);
  return p.b_scales.row(expert, row / kScaleBlock) + row % kScaleBlock * p.b_scale_row_step;
}

// Whether the 128 weight rows from `first_row` differ in their scales for a chunk, whose one factor for each
// row of A would then be wrong.
__forceinline__ bool weight_scales_differ(const auto& p, u32 expert, u32 first_row, u32 first_word,
                                          u32 end_word) {
  const u32 unused_bits = p.packed ? (p.scale_words * 4 - p.k_blocks) * 8 : 0;
  u32 differences = 0;
#pragma unroll 1
  for (u32 word = first_word; word < end_word; ++word) {
    const auto at = [&](u32 row) {
      return weight_scales(p, expert, first_row + row)[word * p.b_scales.word_stride];
    };
#pragma unroll
    for (u32 row = 0; row < kScaleBlock; row += 32)
      differences |= (at(row + lane_index()) ^ at(0)) << (word + 1 == p.scale_words ? unused_bits : 0);
  }
  return ballot(differences != 0) != 0;
}

// `own_rows(tile)` is this block's part of a queued tile. A tile's blocks of weights lie `weight_step` rows
// apart.
template <class Queue, class Chunks, class OwnRows>
__forceinline__ void fetch_scales(const auto& p, const LaunchState& launch, ScaleRuns runs, Queue& queue,
                                  Chunks& chunks, OwnRows own_rows, u32 weight_step) {
  constexpr u32 kWeightBlocks = Chunks::Payload::kWeightBlocks;
  Cursor<Chunks> chunk{chunks};
  const u32 lane = lane_index();
  const u32 chunk_words = p.packed ? kChunkBlocks / 4 : kChunkBlocks;
  bool any_differ = false;
  for_each_tile(queue, [&](const Tile& queued, const u32*) {
    const Tile tile = own_rows(queued);
    const auto weight_row = [&](u32 block) {
      return tile.first_column / kScaleBlock * kScaleBlock + block * weight_step;
    };
    const u32* weights[kWeightBlocks];
#pragma unroll
    for (u32 block = 0; block < kWeightBlocks; ++block)
      weights[block] = weight_scales(p, tile.expert, weight_row(block));
    const u32* const first_row = p.a_scales.row(tile.expert, tile.first_row);
    const u32 bulk_rows = ceil_div(tile.rows, 4U) * 4;
    const bool in_bulk = runs == ScaleRuns::kAlongM && tile.first_row + bulk_rows <= p.m &&
                         reinterpret_cast<u64>(first_row) % 16 == 0;
#pragma unroll 1
    for (u32 first_word = 0; first_word < p.scale_words; first_word += chunk_words) {
      chunk.wait_empty();
      if (const u32 word = first_word + lane; lane < chunk_words && word < p.scale_words) {
#pragma unroll
        for (u32 block = 0; block < kWeightBlocks; ++block)
          copy_word_async(&chunk->weights[block][lane], weights[block] + word * p.b_scales.word_stride);
        if (in_bulk) {
          bulk_load(chunk->by_block[lane], first_row + u64{word} * p.a_scales.word_stride,
                    bulk_rows * sizeof(u32), chunk.full());
        }
      }
      if (runs == ScaleRuns::kAlongK) {
        copy_scale_patches<kChunkBlocks, 4>(p, first_row, tile.rows, first_word, chunk.slot().data);
      } else if (!in_bulk && p.packed) {
        copy_scale_patches<kChunkBlocks / 4, 1>(p, first_row, tile.rows, first_word, chunk.slot().data);
      } else if (!in_bulk) {
        copy_scale_patches<kChunkBlocks, 1>(p, first_row, tile.rows, first_word, chunk.slot().data);
      }
      const auto differ = [&](u32 block) {
        return weight_scales_differ(p, tile.expert, weight_row(block), first_word,
                                    min(first_word + chunk_words, p.scale_words));
      };
      if (__builtin_expect(p.b_scale_row_step != 0, 0) && (differ(0) || (kWeightBlocks == 2 && differ(1))))
          [[unlikely]] {
        any_differ = true;
        wait_async_copies();
#pragma unroll
        for (u32 block = 0; block < kWeightBlocks; ++block) {
          if ((kWeightBlocks == 1 || differ(block)) && lane < chunk_words)
            chunk->weights[block][lane] = __uint_as_float(kInvalidWord);
        }
        chunk.publish();
      } else {
        chunk.full().arrive_after_copies();
        chunk.advance();
      }
    }
  });
  wait_async_copies();
  if (any_differ && lane == 0) count_invalid(launch, Cause::kUnequalWeightScales);
}

__forceinline__ float4 unpack_scales(float word) {
  const u32 codes = __float_as_uint(word);
  return {from_ue8m0(codes & 0xFF), from_ue8m0(codes >> 8 & 0xFF), from_ue8m0(codes >> 16 & 0xFF),
          from_ue8m0(codes >> 24)};
}

// Takes four K blocks into registers at a time, a lane for every 32nd row. A stage holds
// Stage::blocks(rows) of them: one, or two of at most 32 rows, the second's scales starting halfway.
// `complete(tile, stage)` runs before each stage is published.
template <class Queue, class Chunks, class Stages, class Complete>
__forceinline__ void combine_scales(const auto& p, ScaleRuns runs, Queue& queue, Chunks& chunks,
                                    Stages& stages, Complete complete) {
  using Stage = typename Stages::Payload;
  constexpr u32 kRows = Queue::Payload::kRows;
  Cursor<Chunks> chunk{chunks};
  Cursor<Stages> stage{stages};
  const u32 lane = lane_index();

  for_each_tile(queue, [&](const Tile& tile, const u32*) {
    const bool paired = Stage::blocks(tile.rows) == 2;
#pragma unroll 1
    for (u32 first_block = 0; first_block < p.k_blocks; first_block += 4) {
      const u32 first = first_block % kChunkBlocks;
      if (first == 0) chunk.wait_full();
      float4 b;
      float4 a[kRows / 32];
      if (p.packed) {
        b = unpack_scales(chunk->weights[0][first / 4]);
#pragma unroll
        for (u32 i = 0; i < kRows / 32; ++i) a[i] = unpack_scales(chunk->by_block[first / 4][i * 32 + lane]);
      } else {
        b = reinterpret_cast<const float4*>(chunk->weights[0])[first / 4];
#pragma unroll
        for (u32 i = 0; i < kRows / 32; ++i) {
          const u32 row = i * 32 + lane;
          const auto* block = chunk->by_block + first;
          a[i] = runs == ScaleRuns::kAlongK
                     ? chunk->by_row[first / 4][row]
                     : float4{block[0][row], block[1][row], block[2][row], block[3][row]};
        }
      }
      if (first != 0 || first_block + 4 >= p.k_blocks) release_chunk(chunk, runs);

      const auto shift = [](float4& v, u32 by) { v = by == 2 ? float4{v.z, v.w} : float4{v.y, v.z, v.w}; };
      const u32 step = paired ? 2 : 1;
#pragma unroll 1
      for (u32 block = first_block; block < min(first_block + 4, p.k_blocks); block += step) {
        stage.wait_empty();
        float* const scales = stage->scales + Stage::scale_index(lane);
#pragma unroll
        for (u32 i = 0; i < kRows / 32; ++i) scales[i * 32] = scale_product(p, a[i].x, b.x);
        // A block past the end of K has zeros for operands, but rubbish here.
        if (paired) scales[kRows / 2] = block + 1 < p.k_blocks ? scale_product(p, a[0].y, b.y) : 0;
        complete(tile, stage);
        stage.publish();
#pragma unroll
        for (float4& next : a) shift(next, step);
        shift(b, step);
      }
    }
  });
}

}  // namespace ingot::kernels::gemm
