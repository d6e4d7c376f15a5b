// Quantises rows to E4M3 with one scale each, and orders each 16 columns as the packed weights have them. A
// team of lanes takes a row. A NaN or an infinity becomes a code of NaN.
#include "kernels/common/entry.cuh"
#include "kernels/common/halves.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/moe_experts/params.h"

namespace ingot::kernels::moe_experts {

constexpr u32 kInFlight = 4;

// Sixteen columns.
struct Piece {
  uint4 halves[2];

  // In its top 15 bits, which order alike in both types.
  __forceinline__ u32 largest_magnitude() const {
    u32 largest = 0;
#pragma unroll
    for (const uint4& half : halves) {
      const u32 pairs[] = {half.x, half.y, half.z, half.w};
#pragma unroll
      for (const u32 pair : pairs) largest = max(largest, max(pair << 1, pair << 17));
    }
    return largest;
  }

  __forceinline__ uint4 codes(bool fp16, const GroupScale& scale) const {
    const auto two = [&](u32 pair) {
      const auto [low, high] = unpack_pair(fp16, pair);
      return pack_e4m3(scale.divide(low), scale.divide(high));
    };
    const auto word = [&](u32 first, u32 second) { return two(first) | two(second) << 16; };
    const auto& [a, b] = halves;
    return {word(a.x, b.x), word(a.y, b.y), word(a.z, b.z), word(a.w, b.w)};
  }
};

// The whole warp calls this.
__forceinline__ void quantize_row(const Rows& rows, bool fp16, u32 row, u32 team_lanes) {
  const bool live = row < rows.rows && (rows.live == nullptr || rows.live[row] >= 0);
  const u32 pieces = live ? rows.columns / 16 : 0;
  const u32 rounds = ceil_div(rows.columns / 16, kInFlight * team_lanes);
  const auto index = [&](u32 round, u32 i) {
    return (round * kInFlight + i) * team_lanes + (lane_index() & (team_lanes - 1));
  };
  const Piece* const in = reinterpret_cast<const Piece*>(rows.in + u64{row} * rows.in_stride_bytes);
  Piece held[kInFlight];
  const auto load = [&](u32 round) {
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) held[i] = index(round, i) < pieces ? in[index(round, i)] : Piece{};
  };

  // Backwards, so that the first round is still held afterwards.
  u32 largest = 0;
#pragma unroll 1
  for (u32 round = rounds; round-- != 0;) {
    load(round);
#pragma unroll
    for (const Piece& piece : held) largest = max(largest, piece.largest_magnitude());
  }
#pragma unroll 1
  for (u32 distance = 1; distance < team_lanes; distance *= 2)
    largest = max(largest, __shfl_xor_sync(kAllLanes, largest, static_cast<i32>(distance)));
  const GroupScale scale(unpack_pair(fp16, largest >> 17).x, false, kLeastRowMagnitude);
  if (live && index(0, 0) == 0) rows.scales[row] = scale.scale;

  uint4* const out = reinterpret_cast<uint4*>(rows.out + u64{row} * rows.out_stride_bytes);
#pragma unroll 1
  for (u32 round = 0; round < rounds; ++round) {
    if (round != 0) load(round);
    __syncwarp();  // in place, the codes overwrite what other lanes have just read
#pragma unroll
    for (u32 i = 0; i < kInFlight; ++i) {
      if (index(round, i) < pieces) out[index(round, i)] = held[i].codes(fp16, scale);
    }
  }
}

INGOT_KERNEL(const __grid_constant__ QuantizeParams p, const LaunchState launch) {
  constexpr u32 kWarps = INGOT_THREADS / 32;
  join_stream_order(launch);
#pragma unroll 1
  for (const Rows& rows : p.matrices) {
    const u32 team_bits = min(32 - __clz(max(ceil_div(rows.columns, 16 * kInFlight), 2U) - 1), 5);
    const u32 teams = 32 >> team_bits;
#pragma unroll 1
    for (u32 first = (blockIdx.x * kWarps + warp_index()) * teams; first < rows.rows;
         first += gridDim.x * kWarps * teams)
      quantize_row(rows, p.fp16, first + (lane_index() >> team_bits), 1U << team_bits);
  }
}

}  // namespace ingot::kernels::moe_experts
