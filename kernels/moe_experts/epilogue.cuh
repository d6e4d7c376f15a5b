// From a warp's sums to the rows of their slots, straight from its registers. A lane's four rows of weights
// are neighbouring columns, or the gate and up of two, so eight lanes fill whole sectors.
#pragma once

#include "kernels/common/quantize.cuh"
#include "kernels/gemm/packed_mma.cuh"
#include "kernels/moe_experts/params.h"

namespace ingot::kernels::moe_experts {

// A lane has two of each eight rows of tokens. Its i-th is row_of(i) after its first.
constexpr i32 row_of(u32 i) { return static_cast<i32>(i / 2 * 8 + i % 2); }

__forceinline__ auto of_token(const auto* of_rows, u32 i) {
  return (of_rows + lane_index() % 4 * 2)[row_of(i)];
}

// Where the first `rows` of a tile go.
struct ListedSlots {
  const u32* slots;
  u32 rows;

  __forceinline__ u32 count() const { return rows; }
  // Both count from the lane's first row, so that each row's index is a constant and takes no register.
  __forceinline__ u32 slot(u32 i) const { return of_token(slots, i); }
  __forceinline__ bool is_live(u32 i) const {
    return row_of(i) < static_cast<i32>(rows - lane_index() % 4 * 2);
  }
};

template <class RowSlots>
struct PanelOutput {
  const Product& product;
  u16* out;
  u32 out_stride;
  const u8* trailer;
  u32 panel;
  RowSlots rows;
};

// Of a lane's i-th token, with one of its four rows of weights.
__forceinline__ auto& sum_of(auto& sums, u32 i, u32 index) {
  return sums[index / 2][i / 2 * 4 + index % 2 * 2 + i % 2];
}

// As if a lane's i-th token had been multiplied by `weight_of(i)`.
template <u32 kRows>
__forceinline__ void weigh_inputs(gemm::PanelSums<kRows>& sums, auto weight_of) {
#pragma unroll
  for (u32 i = 0; i < kRows / 4; ++i) {
    const float weight = weight_of(i);
#pragma unroll
    for (u32 index = 0; index < 4; ++index) sum_of(sums, i, index) *= weight;
  }
}

// Rows are tested kBatch at a time, so that their latencies overlap.
template <bool kFp16, Ending kEnding, u32 kRows, u32 kBatch>
__forceinline__ void store_rows(const gemm::PanelSums<kRows>& sums, const auto& to, const Gating& gating) {
  constexpr u32 kLaneColumns = kEnding == Ending::kGated ? 2 : 4;
  const Product& product = to.product;
  const float4* const trailer = reinterpret_cast<const float4*>(to.trailer) + lane_index() / 4;
  const float4 factors = trailer[0];
  const float4 biases = product.layout.biased() ? trailer[kPackedRows / 4] : float4{};
  const u32 row_bytes = to.out_stride * 2;
  u8* const out = reinterpret_cast<u8*>(to.out + (to.panel * 8 + lane_index() / 4) * kLaneColumns);
#pragma unroll
  for (u32 i = 0; i < kRows / 4; ++i) {
    if (i != 0 && i * 4 % kBatch == 0 && i * 4 >= to.rows.count()) break;
    const bool live = to.rows.is_live(i);
    const u32 slot = to.rows.slot(i);
    const auto value = [&](u32 index, float factor, float bias) {
      const float x = fmaf(sum_of(sums, i, index), factor, bias);
      return kEnding == Ending::kRelu2 ? max_or_nan(x, 0) * max_or_nan(x, 0) : x;
    };
    const float4 x = {value(0, factors.x, biases.x), value(1, factors.y, biases.y),
                      value(2, factors.z, biases.z), value(3, factors.w, biases.w)};
    u8* const place = out + u64{slot} * row_bytes;
    if constexpr (kEnding == Ending::kGated) {
      const u32 pair = pack_pair(kFp16, gated(gating, x.x, x.y), gated(gating, x.z, x.w));
      if (live) *reinterpret_cast<u32*>(place) = pair;
    } else {
      const uint2 pairs = {pack_pair(kFp16, x.x, x.y), pack_pair(kFp16, x.z, x.w)};
      if (live) *reinterpret_cast<uint2*>(place) = pairs;
    }
  }
}

template <bool kFp16, u32 kRows, u32 kBatch>
__forceinline__ void store_panel(const gemm::PanelSums<kRows>& sums, const auto& to, const Gating& gating) {
  switch (to.product.ending) {
    using enum Ending;
    case kLinear: return store_rows<kFp16, kLinear, kRows, kBatch>(sums, to, gating);
    case kGated: return store_rows<kFp16, kGated, kRows, kBatch>(sums, to, gating);
    default: return store_rows<kFp16, kRelu2, kRows, kBatch>(sums, to, gating);
  }
}

// A lane's sums for eight tokens from `first` go through `partial[fragment][place]` to the warp that adds up
// a split K.
__forceinline__ void put_sums(const auto& sums, auto& partial, u32 place, u32 first = 0) {
#pragma unroll
  for (u32 i = 0; i < 2; ++i) {
    const float* const own = sums[i] + first / 2;
    partial[i][place] = {own[0], own[1], own[2], own[3]};
  }
}

__forceinline__ void add_sums(auto& sums, const auto& partial, u32 place, u32 first = 0) {
#pragma unroll
  for (u32 i = 0; i < 2; ++i) {
    float* const own = sums[i] + first / 2;
    const float4 other = partial[i][place];
    own[0] += other.x;
    own[1] += other.y;
    own[2] += other.z;
    own[3] += other.w;
  }
}

}  // namespace ingot::kernels::moe_experts
