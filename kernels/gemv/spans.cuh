// How a block shares out its work (stream-K).
//
// A unit is a fragment's sums, over the steps of one expert or of several. The block's steps are laid end to
// end, and each warp takes an equal span of them. A lone warp runs about one instruction in five cycles, so
// its lanes work out all of its steps at once, and where they can before the data is there.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/common/warp.cuh"
#include "kernels/gemv/params.h"

namespace ingot::kernels::gemv {

template <class T = u8>
__forceinline__ T* shared_at(u32 offset) {
  return reinterpret_cast<T*>(&shared_memory<u8>() + offset);
}

// For a dividend below 2^20. Its chain of instructions is shorter than an integer division's.
__forceinline__ u32 quotient(u32 dividend, u32 divisor) {
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(static_cast<float>(divisor)));
  return static_cast<u32>((static_cast<float>(dividend) + 0.5F) * inverse);
}
__forceinline__ u32 quotient_up(u32 dividend, u32 divisor) {
  return quotient(dividend + divisor - 1, divisor);
}

// A token's part in a tile.
struct alignas(8) Column {
  u32 input;  // its row's offset in shared memory, or 0 if it has no part
  float weight;
};

// An expert and its tokens.
struct alignas(16) Tile {
  Column columns[kMostTokens];
  u8 slots[kMostTokens];
  u32 expert;
};

// A warp's part of at most kRoundSteps steps. Its i-th is known to its i-th lane.
struct Span {
  u32 count;
  u32 own;  // a lane past the end has the block's last

  __forceinline__ explicit Span(u32 steps) {
    const u32 length = ceil_div(steps, kWarps);
    const u32 first = min(warp_index() * length, steps);
    count = min(length, steps - first);
    own = min(first + lane_index(), max(steps, 1U) - 1);
  }
};

struct Step {
  u32 tile : 7;
  u32 product : 1;
  u32 unit : 7;
  u32 starts_unit : 1;
  u32 ends_unit : 1;
  u32 missing_rows : 4;  // of its fragment, past the end of the matrix
  u32 index : 11;        // along K

  __forceinline__ Step of_lane(u32 lane) const {
    return __builtin_bit_cast(Step, from_lane(__builtin_bit_cast(u32, *this), lane));
  }
};

// Each is for a lane's upper and lower row.
struct StepSums {
  float2 of_token[2];
  float2 biases;
};

__forceinline__ float2 plus_times(float2 sum, float2 term, float factor) {
  return {fmaf(term.x, factor, sum.x), fmaf(term.y, factor, sum.y)};
}

// Two MMAs' sums, which halve the chain of each. Gives a token's, times its rows' factors.
__forceinline__ float2 sums_of(const float (&sums)[2][4], u32 token, float2 factors) {
  return {(sums[0][token] + sums[1][token]) * factors.x,
          (sums[0][token + 2] + sums[1][token + 2]) * factors.y};
}

// A warp leaves its sums for a unit in the partial whose index is that of the unit plus its own. Spans are in
// order, so no two share one.
__forceinline__ float2* partial(const Pool& pool, u32 index, u32 token) {
  return shared_at<float2>(pool.partials + (index * pool.tokens + token) * kPartialBytes);
}

struct alignas(8) Unit {
  u8 first_partial;
  u8 last_partial;
  u8 tile;
  u8 product;
  u32 fragment;

  // For an upper and a lower row, in the warps' order.
  __forceinline__ float2 sums(const Pool& pool, u32 token, u32 row) const {
    const float2* part = partial(pool, first_partial, token) + row;
    float2 sum = {};
#pragma unroll 1
    for (i32 left = last_partial - first_partial; left >= 0; left -= 4) {
#pragma unroll
      for (i32 i = 0; i < 4; ++i, part += pool.tokens * 8) {
        const float2 each = i <= left ? *part : float2{};
        sum = {sum.x + each.x, sum.y + each.y};
      }
    }
    return sum;
  }
};

// The whole block calls this. It runs `body(unit, token, row)` once for each upper row.
__forceinline__ void for_each_sum(const Unit* units, u32 count, u32 tokens, auto body) {
#pragma unroll 1
  for (u32 index = threadIdx.x / 8; index < count * tokens; index += kWarps * 4) {
    const u32 unit = quotient(index, tokens);
    body(Unit{units[unit]}, index - unit * tokens, threadIdx.x % 8);
  }
}

}  // namespace ingot::kernels::gemv
