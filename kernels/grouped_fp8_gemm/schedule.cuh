// Persistent schedules. Every block derives its own share from the labels, so a launch needs no
// workspace, no counter and no host synchronisation, and padding never becomes a tile.
#pragma once

#include "kernels/grouped_fp8_gemm/tile_queue.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

// For few rows per expert, where a tile costs what its weights cost. Finds the live segments (spans of
// `alignment` rows) from their first labels, and deals (segment, column tile) pairs to the blocks in
// turn, which spreads a crowded expert over many SMs.
template <u32 kTileN, class Queue>
__forceinline__ void schedule_segments(const Params& p, Queue& queue) {
  constexpr u32 kWindows = 8;  // of 32 segments each, all read in one trip to memory
  constexpr u32 kTileRows = Queue::Payload::kRows;
  TileWriter<Queue> writer(queue);
  const u32 lane = lane_index();
  const u32 segments = ceil_div(p.m, p.alignment);
  const u32 column_tiles = ceil_div(p.n, kTileN);
  u32 item = blockIdx.x;  // counted from the batch's first

#pragma unroll 1
  for (u32 batch = 0; batch < segments; batch += kWindows * 32) {
    // Lane l holds segments l, l + 32, ..., and the live ones are numbered lane by lane.
    u32 leaders[kWindows];
#pragma unroll
    for (u32 window = 0; window < kWindows; ++window) {
      const u32 segment = batch + window * 32 + lane;
      leaders[window] = segment < segments ? p.labels[segment * p.alignment] : kPadding;
    }
    u32 live_windows = 0;
#pragma unroll
    for (u32 window = 0; window < kWindows; ++window) {
      if (leaders[window] < p.groups) live_windows |= 1U << window;
    }
    const u32 live_through_lane = inclusive_sum(__popc(live_windows));
    const u32 items = from_lane(live_through_lane, 31) * column_tiles;

#pragma unroll 1
    for (; item < items; item += gridDim.x) {
      const u32 index = item / column_tiles;
      const u32 owner = first_lane(live_through_lane > index);
      const u32 windows = from_lane(live_windows, owner);
      const u32 later_in_owner = from_lane(live_through_lane, owner) - index - 1;
      const u32 window = first_lane(__popc(windows >> lane >> 1) == later_in_owner);
      const u32 first_row = (batch + window * 32 + owner) * p.alignment;
      const u32 end_row = min(first_row + p.alignment, p.m);
#pragma unroll 1
      for (u32 row = first_row; row < end_row; row += kTileRows) {
        const u32 rows = writer.select_rows(p, row, end_row);
        if (rows > 0) writer.push(item % column_tiles * kTileN);
        if (rows < kTileRows) break;
      }
    }
    item -= items;
  }
  writer.close();
}

// For many rows per expert. Walks a window of sampled labels along M, cuts each expert's run into
// near-equal tiles of whole 64-row slabs, and deals (tile, column tile) pairs to the clusters in turn.
// Pairs that share weights are neighbours, so they run together and meet in L2.
template <u32 kTileN, u32 kBlocks, class Queue>
__forceinline__ void schedule_runs(const Params& p, Queue& queue) {
  constexpr u32 kSlabRows = 64;
  constexpr u32 kTileRows = Queue::Payload::kRows;
  TileWriter<Queue> writer(queue);
  const u32 lane = lane_index();
  const u32 step = p.alignment % kSlabRows == 0 ? kSlabRows : 32;
  const u32 column_tiles = ceil_div(p.n, kTileN * kBlocks);
  const u32 clusters = gridDim.x / kBlocks;
  u32 seat = blockIdx.x / kBlocks;
  u32 item = seat;  // counted from the window's first

#pragma unroll 1
  for (u32 window_row = 0; window_row < p.m;) {
    const u32 label = label_at(p, window_row + lane * step, p.m);
    const u32 run_starts = ballot(label != __shfl_up_sync(kAllLanes, label, 1)) | 1;
    // The last run may go on, so it opens the next window, unless it fills this one.
    const u32 last_start = 31 - __clz(run_starts);
    const u32 samples = last_start > 0 && from_lane(label, 31) < p.groups ? last_start : 32;

    const u32 later_starts = run_starts >> lane >> 1;
    const bool leads_run = (run_starts >> lane & 1) && label < p.groups && lane < samples;
    const u32 run_rows = leads_run ? (later_starts ? __ffs(later_starts) : 32 - lane) * step : 0;
    const u32 items_through_run = inclusive_sum(ceil_div(run_rows, kTileRows)) * column_tiles;
    const u32 items = from_lane(items_through_run, 31);

#pragma unroll 1
    while (item < items) {
      const u32 leader = first_lane(items_through_run > item);
      const u32 rows = from_lane(run_rows, leader);
      const u32 slabs = ceil_div(rows, kSlabRows);
      const u32 tiles = ceil_div(rows, kTileRows);
      const u32 in_run = item + tiles * column_tiles - from_lane(items_through_run, leader);
      const u32 tile = in_run % tiles;
      const u32 run_row = window_row + leader * step;
      writer.select_rows(p, run_row + tile * slabs / tiles * kSlabRows,
                         min(run_row + min((tile + 1) * slabs / tiles * kSlabRows, rows), p.m));
      writer.push((in_run / tiles * kBlocks + blockIdx.x % kBlocks) * kTileN);

      // Moving one seat each round keeps a cluster from always drawing the larger tile of a run.
      const bool wraps = ++seat == clusters;
      item += wraps ? 1 : clusters + 1;
      if (wraps) seat = 0;
    }
    item -= items;
    window_row += samples * step;
  }
  writer.close();
}

}  // namespace ingot::kernels::grouped_fp8_gemm
