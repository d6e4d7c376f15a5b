// FP32 scales on their way to the math warps. One warp fetches them a chunk of K at a time, in either
// layout and at any stride. Another multiplies each row's by the weights' and lays the products beside
// the operands, so that a math warp finds one factor for each row.
#pragma once

#include "kernels/grouped_fp8_gemm/tile_queue.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

// Eight K-major scales are one memory sector.
constexpr u32 kChunkBlocks = 8;
constexpr u32 kRowsPerCopy = 32 / kChunkBlocks;

template <u32 kMaxRows>
struct ScaleChunk {
  alignas(16) float a[kChunkBlocks][kMaxRows + kRowsPerCopy];  // padded so that a copy touches each bank once
  float b[kChunkBlocks];
};

// A lane takes one K block and every fourth row, so that a warp's copy coalesces in either layout.
template <bool kBulk, class Queue, class Chunks>
__forceinline__ void fetch_scales(const Params& p, Queue& queue, Chunks& chunks) {
  Cursor<Chunks> chunk{chunks};
  const u32 lane_block = lane_index() % kChunkBlocks;
  const u32 lane_row = lane_index() / kChunkBlocks;

  for_each_tile(queue, [&](const Tile& queued, const u32*) {
    const Tile tile = queued;
    // The last block of a cluster may lie wholly past N.
    const u32 n_block = min(tile.first_column, p.n - 1) / kScaleBlock;
    // Single floats pass through L1, at a cost in the shared-memory cycles that long tiles are short of.
    const u32 bulk_rows = ceil_div(tile.rows, 4U) * 4;
    const bool in_bulk = kBulk && p.a_scales_in_bulk && tile.first_row + bulk_rows <= p.m;
#pragma unroll 1
    for (u32 block = lane_block; block - lane_block < p.k_blocks; block += kChunkBlocks) {
      chunk.wait_empty();
      if (block < p.k_blocks) {
        float* const target = chunk->a[lane_block];
        const float* source = p.a_scales + (u64{tile.first_row + lane_row} * p.a_scale_row_stride +
                                            u64{block} * p.a_scale_k_stride);
        if (lane_row == 0) {
          const u32 in_group = n_block * p.b_scale_n_stride + block * p.b_scale_k_stride;
          copy_float_async(&chunk->b[lane_block],
                           p.b_scales + (u64{tile.expert} * p.b_scale_group_stride + in_group));
          if (in_bulk) bulk_load(target, source, bulk_rows * sizeof(float), chunk.full());
        }
#pragma unroll 1
        for (u32 row = lane_row; row < (in_bulk ? 0 : tile.rows); row += kRowsPerCopy) {
          copy_float_async(target + row, source);
          source += u64{kRowsPerCopy} * p.a_scale_row_stride;
        }
      }
      chunk.full().arrive_after_copies();
      chunk.advance();
    }
  });
  wait_async_copies();
}

// A stage takes Stage::blocks(rows) K blocks. If that is two, each half of the warp serves one.
template <class Queue, class Chunks, class Stages>
__forceinline__ void combine_scales(const Params& p, Queue& queue, Chunks& chunks, Stages& stages) {
  Cursor<Chunks> chunk{chunks};
  Cursor<Stages> stage{stages};
  constexpr u32 kQuads = Queue::Payload::kRows / 4;
  constexpr u32 kPasses = ceil_div(kQuads, 32U);
  const u32 lane = lane_index();

  for_each_tile(queue, [&](const Tile& tile, const u32*) {
    const u32 blocks = Stages::Payload::blocks(tile.rows);
    const u32 half = blocks > 1 && lane >= 16;
#pragma unroll 1
    for (u32 first_block = 0; first_block < p.k_blocks; first_block += blocks) {
      if (first_block % kChunkBlocks == 0) chunk.wait_full();
      // Shared memory answers slowly while MMAs read it, so all loads go out together, ahead of the wait.
      const u32 block = first_block + half;
      const float b = chunk->b[block % kChunkBlocks];
      float4 a[kPasses];
#pragma unroll
      for (u32 pass = 0; pass < kPasses; ++pass) {
        a[pass] = reinterpret_cast<const float4*>(
            chunk->a[block % kChunkBlocks])[min(pass * 32 + lane, kQuads - 1) - half * 16];
      }
      stage.wait_empty();
      const bool past_k = half && block == p.k_blocks;
#pragma unroll
      for (u32 pass = 0; pass < kPasses; ++pass) {
        const float4 product = {a[pass].x * b, a[pass].y * b, a[pass].z * b, a[pass].w * b};
        const u32 quad = pass * 32 + lane;
        if (quad < kQuads) reinterpret_cast<float4*>(stage->scales)[quad] = past_k ? float4{} : product;
      }
      stage.publish();
      if (const u32 next = first_block + blocks; next % kChunkBlocks == 0 || next >= p.k_blocks)
        chunk.release();
    }
  });
}

}  // namespace ingot::kernels::grouped_fp8_gemm
