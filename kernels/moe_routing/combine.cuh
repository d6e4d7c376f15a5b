// Sums each token's rows, weighted, in FP32 and in the order of its slots.
//
// Parameters: STREAMING.
#include "kernels/common/copy.cuh"
#include "kernels/common/entry.cuh"
#include "kernels/common/halves.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/moe_routing/params.h"

namespace ingot::kernels::moe_routing {

constexpr u32 kLaneColumns = kCombineColumns / 32;
// One trip to memory serves the top_k of most models.
constexpr u32 kRowsInFlight = 10;

__forceinline__ u32 slots_of_token(const CombineParams& p) { return p.top_k + (p.has_shared ? 1 : 0); }

// Lane j's is the token's j-th.
struct Slot {
  u32 row = kNoRow;
  float weight = 0;

  __forceinline__ Slot(const CombineParams& p, u32 token) {
    if (token >= p.tokens || lane_index() >= slots_of_token(p)) return;
    const bool shared = lane_index() == p.top_k;
    const u32 index = shared ? token : token * p.top_k + lane_index();
    const float* const weights = shared ? p.shared_weights : p.weights;
    row = shared ? p.m - p.tokens + token : p.rows[index];
    weight = weights != nullptr ? weights[index] : 1;
  }

  __forceinline__ bool is_invalid(const CombineParams& p) const { return row >= p.m && row != kNoRow; }
};

template <bool kFp16>
__forceinline__ void add_pair(u32 pair, float weight, float* sum) {
  const auto [low, high] = unpack_pair(kFp16, pair);
  sum[0] = fmaf(low, weight, sum[0]);
  sum[1] = fmaf(high, weight, sum[1]);
}

// In a large batch L2 should drop these first, and keep the rows that it has not yet written to memory.
__forceinline__ uint4 load_row_piece(const u16* from) {
  if constexpr (STREAMING == 0) return __ldcg(reinterpret_cast<const uint4*>(from));
  uint4 piece;
  asm volatile("ld.global.cg.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(piece.x), "=r"(piece.y), "=r"(piece.z), "=r"(piece.w)
               : "l"(from), "l"(evict_first()));
  return piece;
}

// The whole warp calls this.
template <bool kFp16>
__forceinline__ void combine_piece(const CombineParams& p, const Slot& own, u32 token, u32 column) {
  // The weight of a slot with no row may be anything.
  const float own_weight = own.row < p.m ? own.weight : own.is_invalid(p) ? __uint_as_float(kInvalidWord) : 0;
  float sum[kLaneColumns] = {};
#pragma unroll 1
  for (u32 first = 0; first < slots_of_token(p); first += kRowsInFlight) {
    uint4 values[kRowsInFlight] = {};
#pragma unroll
    for (u32 i = 0; i < kRowsInFlight; ++i) {
      const u32 row = from_lane(own.row, first + i);
      if (first + i < slots_of_token(p) && row < p.m && column < p.hidden) {
        values[i] = load_row_piece(p.d + u64{row} * p.hidden + column);
      }
    }
#pragma unroll
    for (u32 i = 0; i < kRowsInFlight; ++i) {
      const float weight = from_lane(own_weight, first + i);
      if (first + i >= slots_of_token(p)) continue;
      add_pair<kFp16>(values[i].x, weight, sum);
      add_pair<kFp16>(values[i].y, weight, sum + 2);
      add_pair<kFp16>(values[i].z, weight, sum + 4);
      add_pair<kFp16>(values[i].w, weight, sum + 6);
    }
  }
  if (column >= p.hidden) return;
  *reinterpret_cast<uint4*>(p.out + u64{token} * p.out_row_stride + column) = {
      pack_pair(kFp16, sum[0], sum[1]), pack_pair(kFp16, sum[2], sum[3]), pack_pair(kFp16, sum[4], sum[5]),
      pack_pair(kFp16, sum[6], sum[7])};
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
    if (p.weights != nullptr) prefetch_to_l2(p.weights + token * p.top_k + lane_index());
  }
  join_stream_order(launch);

  Slot slot(p, token);
  while (token < p.tokens) {
    const u32 next_piece = piece + warps % pieces;
    const u32 next_token = token + warps / pieces + (next_piece >= pieces ? 1 : 0);
    const Slot next(p, next_token);
    const u32 column = piece * kCombineColumns + lane_index() * kLaneColumns;
    p.fp16 ? combine_piece<true>(p, slot, token, column) : combine_piece<false>(p, slot, token, column);
    if (piece == 0 && slot.is_invalid(p)) count_invalid(launch, Cause::kSlotRow);
    slot = next;
    token = next_token;
    piece = next_piece >= pieces ? next_piece - pieces : next_piece;
  }
}

}  // namespace ingot::kernels::moe_routing
