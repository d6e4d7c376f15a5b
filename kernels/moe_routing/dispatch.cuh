// Quantises each token once, unless it comes in FP8, and writes it to the row of each of its slots, or
// only once for a product that gathers. Either way each row gets the scales. A block has a span of tokens.
#include "kernels/common/entry.cuh"
#include "kernels/fp8_quantize/slice.cuh"
#include "kernels/moe_routing/placement.cuh"

namespace ingot::kernels::moe_routing {

using fp8_quantize::kScaleBlock;
using fp8_quantize::kSlice;
using fp8_quantize::kTeamLanes;

static_assert(kDispatchColumns == 32 * kSlice);

// Slots are placed a round at a time, and then their tokens are copied.
constexpr u32 kRoundSlots = 1024;

struct Shared {
  Placement placement;
  u32 rows[kRoundSlots];
};

struct Span {
  u32 first;
  u32 end;
};

// A lane's share of kDispatchColumns of a token, from its load to its stores.
struct Piece {
  fp8_quantize::Slice<fp8_quantize::Input::kBf16> slice;
  u32 token;  // counted from the round's first
  u32 column;

  __forceinline__ Piece(const DispatchParams& p, Span round, u32 index) {
    const u32 pieces = ceil_div(p.hidden, kDispatchColumns);
    token = index / pieces;
    column = index % pieces * kDispatchColumns + lane_index() * kSlice;
    const u64 row = round.first + token;
    if (row >= round.end) return;
    if (p.x_scales == nullptr) {
      if (column < p.hidden) slice.load(p.x, row * p.x_row_stride + column);
      return;
    }
    // The codes, and then the word with their scale.
    if (column < p.hidden)
      slice.vectors[0] =
          *reinterpret_cast<const uint4*>(static_cast<const u8*>(p.x) + row * p.x_row_stride + column);
    const u32 word_columns = p.packed ? 4 * kScaleBlock : kScaleBlock;
    slice.vectors[1].x =
        p.x_scales[row * ceil_div(p.hidden, word_columns) + min(column, p.hidden - 1) / word_columns];
  }

  // The whole warp calls this.
  __forceinline__ void store(const DispatchParams& p, Span round, const u32* round_rows) const {
    uint4 codes = slice.vectors[0];
    GroupScale scale(0, false);
    if (p.x_scales == nullptr) {
      const fp8_quantize::Values values = slice.widen();
      scale = GroupScale(fp8_quantize::largest_of_lanes<kTeamLanes>(values.largest()), p.packed);
      values.quantize_to(reinterpret_cast<u8*>(&codes), scale);
    } else {
      const u32 word = slice.vectors[1].x;
      scale.scale = __uint_as_float(p.packed ? (word >> column / kScaleBlock % 4 * 8 & 0xFF) << 23 : word);
    }
    const u32* const rows = round_rows + token * p.top_k;
    const auto store_to = [&](u64 row) { *reinterpret_cast<uint4*>(p.a + row * p.hidden + column) = codes; };
    if (column < p.hidden && p.row_tokens != nullptr) {
      store_to(round.first + token);
    } else if (column < p.hidden) {
#pragma unroll 4
      for (u32 j = 0; j < p.top_k; ++j) {
        if (rows[j] < p.m) store_to(rows[j]);
      }
    }
    // The lanes that share a scale each store it for other slots.
    const u32 block = column / kScaleBlock;
    const u32 blocks = ceil_div(p.hidden, kScaleBlock);
    if (block >= blocks) return;
#pragma unroll 1
    for (u32 j = lane_index() % kTeamLanes; j < p.top_k; j += kTeamLanes) {
      if (rows[j] >= p.m) continue;
      scale.store(p.scales + u64{rows[j]} * p.scale_row_stride, p.scale_word_stride, block, blocks, p.packed);
    }
  }
};

__forceinline__ void place_round(const DispatchParams& p, const LaunchState& launch, Shared& shared,
                                 Span round) {
  const u32 first_slot = round.first * p.top_k;
  shared.placement.place_all(p, launch, first_slot, round.end * p.top_k, [&](u32 slot, u32 row) {
    shared.rows[slot - first_slot] = row;
    p.rows[slot] = static_cast<i32>(row);
    if (p.row_tokens != nullptr && row < p.m) p.row_tokens[row] = slot / p.top_k;
  });
}

INGOT_KERNEL(const __grid_constant__ DispatchParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  const u32 least = p.tokens / gridDim.x;
  const u32 larger = p.tokens % gridDim.x;
  const u32 first = blockIdx.x * least + min(blockIdx.x, larger);
  const u32 end = first + least + (blockIdx.x < larger ? 1 : 0);
  const u32 round_tokens = kRoundSlots / p.top_k;
  const auto round_from = [&](u32 token) { return Span{token, min(token + round_tokens, end)}; };
  shared.placement.clear(p);
  join_stream_order(launch);

  // The first load is in flight while the slots are counted.
  Span round = round_from(first);
  Piece piece(p, round, warp);
  shared.placement.survey(p, first * p.top_k);
  // The last warp is the least likely to have a share of m_indices.
  if (warp == kWarps - 1) place_round(p, launch, shared, round);
  shared.placement.describe(p);
  while (true) {
    __syncthreads();
#pragma unroll 1
    for (u32 index = warp; round.first + piece.token < round.end;) {
      const Piece next(p, round, index += kWarps);
      piece.store(p, round, shared.rows);
      piece = next;
    }
    if (round.end == end) return;
    round = round_from(round.end);
    piece = Piece(p, round, warp);
    __syncthreads();
    if (warp == kWarps - 1) place_round(p, launch, shared, round);
  }
}

}  // namespace ingot::kernels::moe_routing
