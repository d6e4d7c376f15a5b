// Sums each token's rows, weighted, in FP32 and in the order of its slots.
#include "kernels/common/copy.cuh"
#include "kernels/common/entry.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/moe_routing/params.h"

namespace ingot::kernels::moe_routing {

constexpr u32 kLaneColumns = kCombineColumns / 32;
// One trip to memory serves the top_k of most models.
constexpr u32 kRowsInFlight = 10;

// Lane j's is the token's j-th.
struct Slot {
  u32 row = kNoRow;
  float weight = 0;

  __forceinline__ Slot(const CombineParams& p, u32 token) {
    if (token >= p.tokens || lane_index() >= p.top_k) return;
    row = p.rows[token * p.top_k + lane_index()];
    weight = p.weights[token * p.top_k + lane_index()];
  }

  __forceinline__ bool is_invalid(const CombineParams& p) const { return row >= p.m && row != kNoRow; }
};

__forceinline__ void add_pair(u32 pair, float weight, float* sum) {
  sum[0] = fmaf(low_bf16(pair), weight, sum[0]);
  sum[1] = fmaf(high_bf16(pair), weight, sum[1]);
}

// The whole warp calls this.
__forceinline__ void combine_piece(const CombineParams& p, const Slot& own, u32 token, u32 column) {
  // The weight of a slot with no row may be anything.
  const float own_weight = own.row < p.m ? own.weight : own.is_invalid(p) ? __uint_as_float(kInvalidWord) : 0;
  float sum[kLaneColumns] = {};
#pragma unroll 1
  for (u32 first = 0; first < p.top_k; first += kRowsInFlight) {
    uint4 values[kRowsInFlight] = {};
#pragma unroll
    for (u32 i = 0; i < kRowsInFlight; ++i) {
      const u32 row = from_lane(own.row, first + i);
      if (first + i < p.top_k && row < p.m && column < p.hidden) {
        values[i] = __ldcg(reinterpret_cast<const uint4*>(p.d + u64{row} * p.hidden + column));
      }
    }
#pragma unroll
    for (u32 i = 0; i < kRowsInFlight; ++i) {
      const float weight = from_lane(own_weight, first + i);
      if (first + i >= p.top_k) continue;
      add_pair(values[i].x, weight, sum);
      add_pair(values[i].y, weight, sum + 2);
      add_pair(values[i].z, weight, sum + 4);
      add_pair(values[i].w, weight, sum + 6);
    }
  }
  if (column >= p.hidden) return;
  *reinterpret_cast<uint4*>(p.out + u64{token} * p.out_row_stride + column) = {
      pack_bf16(sum[0], sum[1]), pack_bf16(sum[2], sum[3]), pack_bf16(sum[4], sum[5]),
      pack_bf16(sum[6], sum[7])};
}

INGOT_KERNEL(const __grid_constant__ CombineParams p, const LaunchState launch) {
  constexpr u32 kWarps = INGOT_THREADS / 32;
  const u32 pieces = ceil_div(p.hidden, kCombineColumns);
  const u32 warps = gridDim.x * kWarps;
  const u32 warp = blockIdx.x * kWarps + warp_index();
  u32 token = warp / pieces;
  u32 piece = warp % pieces;
  // The experts' weights have pushed these out of L2, which is coherent, so this need not wait.
  if (token < p.tokens && lane_index() < p.top_k) {
    prefetch_to_l2(p.rows + token * p.top_k + lane_index());
    prefetch_to_l2(p.weights + token * p.top_k + lane_index());
  }
  join_stream_order(launch);

  Slot slot(p, token);
  while (token < p.tokens) {
    const u32 next_piece = piece + warps % pieces;
    const u32 next_token = token + warps / pieces + (next_piece >= pieces ? 1 : 0);
    const Slot next(p, next_token);
    combine_piece(p, slot, token, piece * kCombineColumns + lane_index() * kLaneColumns);
    if (piece == 0 && slot.is_invalid(p)) count_invalid(launch, Cause::kSlotRow);
    slot = next;
    token = next_token;
    piece = next_piece >= pieces ? next_piece - pieces : next_piece;
  }
}

}  // namespace ingot::kernels::moe_routing
