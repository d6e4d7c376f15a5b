// Adds the residual to a few rows, and normalises them.
#pragma once

#include "kernels/common/invalid.cuh"
#include "kernels/gemv/input.cuh"
#include "kernels/linear/params.h"

namespace ingot::kernels::linear {

// Each chunk's sum of squares.
using Squares = float[gemv::kMostTokens][kMostColumns / kChunkColumns];

// Runs `body(i, pairs...)` on the same pair of each slice, which gives that of the result.
__forceinline__ gemv::Slice map_pairs(auto body, const auto&... slices) {
  gemv::Slice result;
#pragma unroll
  for (u32 i = 0; i < 2; ++i) {
    result.vectors[i] = {body(slices.vectors[i].x...), body(slices.vectors[i].y...),
                         body(slices.vectors[i].z...), body(slices.vectors[i].w...)};
  }
  return result;
}

// The whole block calls this, for `input.count` rows from `first_row`. With `writes`, it gives the outputs.
// Whole warps run `take(row, column, values)`, with zeros past the end of a row.
template <bool kFp16>
__forceinline__ void normalise(const gemv::Input& input, const Norm& norm, u32 first_row, bool writes,
                               Squares& squares, const LaunchState& launch, auto take) {
  const u32 chunks = ceil_div(input.columns, kChunkColumns);
  const u32 rounds = ceil_div(input.count * chunks - min(warp_index(), input.count * chunks), gemv::kWarps);
  u32 row;
  u32 column;
  gemv::Slice sum;
  gemv::Slice gamma;
  const auto write = [&](u8* rows, const gemv::Slice& slice) {
    if (!writes || rows == nullptr || column >= input.columns) return;
    uint4* const to = reinterpret_cast<uint4*>(rows + (u64{first_row + row} * input.columns + column) * 2);
    to[0] = slice.vectors[0];
    to[1] = slice.vectors[1];
  };
  const auto load = [&](u32 round) {
    const u32 item = round * gemv::kWarps + warp_index();
    row = gemv::quotient(item, chunks);
    column = (item - row * chunks) * kChunkColumns + lane_index() * 16;
    gemv::Slice residual;
    sum = gamma = {};
    if (column < input.columns) {
      sum.load(input.rows + row * input.stride_bytes, column);
      if (norm.residual != nullptr)
        residual.load(norm.residual, u64{first_row + row} * input.columns + column);
      gamma.load(norm.gamma, column);
    }
    if (norm.residual != nullptr) sum = map_pairs(plus<kFp16>, sum, residual);
  };
  const auto total = [](float own) { return over_warp(own, [](float x, float y) { return x + y; }); };

  // Backwards, so that the first round is still held afterwards.
#pragma unroll 1
  for (u32 round = rounds; round-- != 0;) {
    load(round);
    write(norm.residual_out, sum);
    float2 own = {};
    map_pairs(
        [&](u32 pair) {
          const auto [low, high] = unpack_pair(kFp16, pair);
          own = {fmaf(low, low, own.x), fmaf(high, high, own.y)};
          return pair;
        },
        sum);
    const float of_chunk = total(own.x + own.y);
    if (lane_index() == 0) squares[row][column / kChunkColumns] = of_chunk;
  }
  __syncthreads();
#pragma unroll 1
  for (u32 round = 0; round < rounds; ++round) {
    if (round != 0) load(round);
    float of_row = 0;
#pragma unroll 4
    for (u32 chunk = 0; chunk < chunks; ++chunk) of_row += squares[row][chunk];
    const float mean = __fdividef(of_row, static_cast<float>(input.columns)) + norm.eps;
    // An infinite mean would turn the row's finite values into zeros.
    const float factor = mean <= kLargest ? rsqrtf(mean) : not_a_number();
    if (writes && column == 0 && !(factor <= kLargest)) count_invalid(launch, Cause::kNotFinite);
    const gemv::Slice normalised = map_pairs(
        [&](u32 pair, u32 weights) {
          const float2 value = unpack_pair(kFp16, pair);
          const float2 weight = unpack_pair(kFp16, weights);
          return pack_pair(kFp16, value.x * factor * (norm.weight_bias + weight.x),
                           value.y * factor * (norm.weight_bias + weight.y));
        },
        sum, gamma);
    write(norm.norm_out, normalised);
    take(row, column, normalised);
  }
}

}  // namespace ingot::kernels::linear
