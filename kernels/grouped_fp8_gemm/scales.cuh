// FP32 scales on their way to the math warps. One warp fetches them a chunk of K at a time, in either
// layout and at any stride. Another multiplies each row's by the weights' and lays the products beside
// the operands, so that a math warp finds one factor for each row.
//
// Dense tiles are limited by shared memory's cycles, and every copy takes some, so each layout has the
// widest copies that its alignment allows.
#pragma once

#include "kernels/grouped_fp8_gemm/tile_queue.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

// Eight K-major scales are one memory sector.
constexpr u32 kChunkBlocks = 8;

template <u32 kMaxRows>
struct ScaleChunk {
  static constexpr u32 kPitch = kMaxRows + 4;  // so that one copy touches each bank once

  union {
    float by_block[kChunkBlocks][kPitch];
    float4 by_row[kChunkBlocks / 4][kPitch];  // for ScaleRuns::kAlongK
  };
  alignas(16) float weights[kChunkBlocks];
};

// The warp copies patches of rows by kChunkBlocks, which coalesce in either layout. Each lane takes
// kWidth K blocks of one row of a patch.
template <u32 kWidth, class Chunk>
__forceinline__ void copy_scale_patches(const Params& p, const Tile& tile, u32 first_block, Chunk& chunk) {
  constexpr u32 kLanesPerRow = kChunkBlocks / kWidth;
  constexpr u32 kPatchRows = 32 / kLanesPerRow;
  const u32 part = lane_index() % kLanesPerRow;
  const u32 block = first_block + part * kWidth;
  if (block >= p.k_blocks) return;
  u32 row = lane_index() / kLanesPerRow;
  const float* source =
      p.a_scales + (u64{tile.first_row + row} * p.a_scale_row_stride + u64{block} * p.a_scale_k_stride);
#pragma unroll 1
  for (; row < tile.rows; row += kPatchRows, source += u64{kPatchRows} * p.a_scale_row_stride) {
    if constexpr (kWidth == 1) {
      copy_float_async(&chunk.by_block[part][row], source);
    } else {
      copy_four_floats_async(&chunk.by_row[part][row].x, source);
    }
  }
}

template <class Queue, class Chunks>
__forceinline__ void fetch_scales(const Params& p, ScaleRuns runs, Queue& queue, Chunks& chunks) {
  Cursor<Chunks> chunk{chunks};
  const u32 lane = lane_index();
  for_each_tile(queue, [&](const Tile& queued, const u32*) {
    const Tile tile = queued;
    // The last block of a cluster may lie wholly past N.
    const u32 n_block = min(tile.first_column, p.n - 1) / kScaleBlock;
    const u32 bulk_rows = ceil_div(tile.rows, 4U) * 4;
    const bool in_bulk = runs == ScaleRuns::kAlongM && tile.first_row + bulk_rows <= p.m;
#pragma unroll 1
    for (u32 first_block = 0; first_block < p.k_blocks; first_block += kChunkBlocks) {
      chunk.wait_empty();
      if (const u32 block = first_block + lane; lane < kChunkBlocks && block < p.k_blocks) {
        const u32 in_group = n_block * p.b_scale_n_stride + block * p.b_scale_k_stride;
        copy_float_async(&chunk->weights[lane],
                         p.b_scales + (u64{tile.expert} * p.b_scale_group_stride + in_group));
        if (in_bulk) {
          bulk_load(chunk->by_block[lane], p.a_scales + (tile.first_row + u64{block} * p.a_scale_k_stride),
                    bulk_rows * sizeof(float), chunk.full());
        }
      }
      if (runs == ScaleRuns::kAlongK) {
        copy_scale_patches<4>(p, tile, first_block, chunk.slot().data);
      } else if (!in_bulk) {
        copy_scale_patches<1>(p, tile, first_block, chunk.slot().data);
      }
      chunk.full().arrive_after_copies();
      chunk.advance();
    }
  });
  wait_async_copies();
}

// Takes four K blocks into registers at a time, a lane for every 32nd row. A stage holds
// Stage::blocks(rows) of them: one, or two of at most 32 rows, the second's scales starting halfway.
template <class Queue, class Chunks, class Stages>
__forceinline__ void combine_scales(const Params& p, ScaleRuns runs, Queue& queue, Chunks& chunks,
                                    Stages& stages) {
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
      float4 b = reinterpret_cast<const float4*>(chunk->weights)[first / 4];
      float4 a[kRows / 32];
#pragma unroll
      for (u32 i = 0; i < kRows / 32; ++i) {
        const u32 row = i * 32 + lane;
        const auto* block = chunk->by_block + first;
        a[i] = runs == ScaleRuns::kAlongK
                   ? chunk->by_row[first / 4][row]
                   : float4{block[0][row], block[1][row], block[2][row], block[3][row]};
      }
      if (first != 0 || first_block + 4 >= p.k_blocks) chunk.release();

      const auto shift = [](float4& v, u32 by) { v = by == 2 ? float4{v.z, v.w} : float4{v.y, v.z, v.w}; };
      const u32 step = paired ? 2 : 1;
#pragma unroll 1
      for (u32 block = first_block; block < min(first_block + 4, p.k_blocks); block += step) {
        stage.wait_empty();
        float* const scales = stage->scales + Stage::scale_index(lane);
#pragma unroll
        for (u32 i = 0; i < kRows / 32; ++i) scales[i * 32] = a[i].x * b.x;
        // A block past the end of K has zeros for operands, but rubbish here.
        if (paired) scales[kRows / 2] = block + 1 < p.k_blocks ? a[0].y * b.y : 0;
        stage.publish();
#pragma unroll
        for (float4& next : a) shift(next, step);
        shift(b, step);
      }
    }
  });
}

}  // namespace ingot::kernels::grouped_fp8_gemm
