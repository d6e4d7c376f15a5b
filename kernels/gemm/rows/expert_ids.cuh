// Reading what gives each row its expert: an id for each row, or a count or an offset for each expert.
#pragma once

#include "kernels/gemm/fp8_operands.h"
#include "kernels/gemm/tile_queue.cuh"

namespace ingot::kernels::gemm {

// Expert ids are compared as unsigned numbers, so one test rejects padding and rubbish alike.
constexpr u32 kPadding = 0xFFFFFFFF;

// Of 32 ids or ranges each, all read in one trip to memory.
constexpr u32 kWindows = 8;

__forceinline__ u32 expert_id_at(const auto& p, u32 row, u32 end) {
  return row < end ? p.labels[row] : kPadding;
}

struct RowRange {
  u32 first = 0;
  u32 count = 0;
};

struct ExpertRows {
  RowRange rows;  // none unless it is sound
  bool sound;     // its count or its offsets
};

// In the masked and indptr layouts. One past the last expert has no rows.
__forceinline__ ExpertRows rows_of(const auto& p, u32 expert) {
  const bool masked = p.layout == Layout::kMasked;
  const i32* const entry = p.labels + min(expert, p.groups - 1);
  const u32 begin = masked ? 0 : entry[0];
  const u32 end = entry[masked ? 0 : 1];
  const bool sound = (begin <= end) & (end <= p.most_rows);
  return {{masked ? expert * p.alignment : begin, sound & (expert < p.groups) ? end - begin : 0}, sound};
}

// Also selects rows by their expert ids.
template <class Queue>
class ExpertTileWriter : public TileWriter<Queue> {
  using Base = TileWriter<Queue>;
  using Base::kWords, Base::live_word_, Base::tile_;

 public:
  using Base::Base, Base::kRows;

  // Takes the rows from first_row, and before `end`, that have the expert id, by default first_row's. Returns
  // their extent, which is 0 if that id names no expert.
  __forceinline__ u32 select_rows(const auto& p, u32 first_row, u32 end, u32 expert = kPadding) {
    u32 ids[kWords];
#pragma unroll
    for (u32 word = 0; word < kWords; ++word) {
      ids[word] = expert_id_at(p, first_row + word * 32 + lane_index(), end);
    }
    tile_.first_row = first_row;
    tile_.expert = expert != kPadding ? expert : from_lane(ids[0], 0);
    tile_.rows = 0;
#pragma unroll
    for (u32 word = 0; word < kWords; ++word) {
      const u32 live = ballot(ids[word] == tile_.expert && tile_.expert < p.groups);
      if (lane_index() == word) live_word_ = live;
      if (live != 0) tile_.rows = word * 32 + 32 - __clz(live);
    }
    return tile_.rows;
  }

  // Selects each tile of the run from `row`, up to `end`, and calls `emit()` on it.
  template <class Emit>
  __forceinline__ void walk_run(const auto& p, u32 row, u32 end, Emit emit) {
#pragma unroll 1
    for (; row < end; row += kRows) {
      const u32 rows = select_rows(p, row, end);
      if (rows > 0) emit();
      if (rows < kRows) break;
    }
  }
};

}  // namespace ingot::kernels::gemm
