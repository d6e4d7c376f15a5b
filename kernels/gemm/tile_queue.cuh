// The queue through which a block's scheduler warp tells its other warps what to compute.
#pragma once

#include "kernels/common/ring.cuh"

namespace ingot::kernels::gemm {

struct alignas(16) Tile {
  u32 first_row;
  u32 rows;  // up to the last live row; 0 ends the queue
  u32 expert;
  u32 first_column;
};

template <u32 kMaxRows>
struct QueuedTile {
  static constexpr u32 kRows = kMaxRows;
  static constexpr u32 kWords = kRows / 32;

  Tile tile;
  // A bit for each row that carries the tile's expert. No other row is ever stored.
  u32 live[kWords];
};

__forceinline__ bool is_live(const u32* live, u32 row) { return live[row / 32] >> row % 32 & 1; }

// The scheduler's end of a ring of QueuedTile. A whole warp calls each function.
template <class Queue>
class TileWriter {
 public:
  static constexpr u32 kRows = Queue::Payload::kRows;

  __forceinline__ explicit TileWriter(Queue& queue) : cursor_{queue} {}

  // Takes rows that are known to be the expert's.
  __forceinline__ void select_range(u32 expert, u32 first_row, u32 rows) {
    tile_.first_row = first_row;
    tile_.expert = expert;
    tile_.rows = rows;
    const u32 left = rows - min(rows, lane_index() * 32);
    live_word_ = left >= 32 ? kAllLanes : (1U << left) - 1;
  }

  template <class Unwanted>
  __forceinline__ void drop_rows(Unwanted unwanted) {
#pragma unroll 1
    for (u32 word = 0; word * 32 < tile_.rows; ++word) {
      const u32 row = word * 32 + lane_index();
      const u32 dropped = ballot(row < tile_.rows && unwanted(tile_.first_row + row));
      if (lane_index() == word) live_word_ &= ~dropped;
    }
  }

  // Queues the selected rows against the columns from first_column.
  __forceinline__ void push(u32 first_column) {
    tile_.first_column = first_column;
    cursor_.wait_empty();
    if (lane_index() < kWords) cursor_->live[lane_index()] = live_word_;
    if (lane_index() == 0) cursor_->tile = tile_;
    cursor_.publish();
  }

  __forceinline__ void close() {
    tile_.rows = 0;
    push(0);
  }

 protected:
  static constexpr u32 kWords = Queue::Payload::kWords;

  Cursor<Queue> cursor_;
  Tile tile_ = {};
  u32 live_word_ = 0;
};

// A whole warp runs `body(tile, live)` on each queued tile. Both stay in shared memory meanwhile, so
// that they cost no registers until they are used.
template <class Queue, class Body>
__forceinline__ void for_each_tile(Queue& queue, Body body) {
  Cursor<Queue> cursor{queue};
  while (true) {
    cursor.wait_full();
    if (from_lane(cursor->tile.rows, 0) == 0) return;
    body(cursor->tile, cursor->live);
    cursor.release();
  }
}

}  // namespace ingot::kernels::gemm
