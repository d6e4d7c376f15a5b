// Persistent tile schedulers for a grouped GEMM. Every block derives its own share from the expert ids, so a
// launch needs no workspace, no counter and no host synchronisation, and padding never becomes a tile.
//
// Those of the contiguous layout sample the ids, and return the step between samples. They cover every run
// that starts at a sample or goes on through one, from there on; irregular.cuh covers the rest.
#pragma once

#include "kernels/gemm/rows/expert_ids.cuh"

namespace ingot::kernels::gemm {

// Finds the segments whose `leader(segment)` is an expert, and deals (segment, column item) pairs to the
// clusters in turn. `emit` gets this block's.
template <class Columns, class Leader, class Emit>
__forceinline__ void deal_segments(const auto& p, u32 segments, Leader leader, Emit emit) {
  const u32 lane = lane_index();
  const u32 column_tiles = Columns::count(p);
  u32 item = blockIdx.x / cluster_blocks<Columns::kBlocks>();  // counted from the batch's first

#pragma unroll 1
  for (u32 batch = 0; batch < segments; batch += kWindows * 32) {
    // Lane l holds segments l, l + 32, ..., and the live ones are numbered lane by lane.
    u32 leaders[kWindows];
#pragma unroll
    for (u32 window = 0; window < kWindows; ++window) {
      const u32 segment = batch + window * 32 + lane;
      leaders[window] = segment < segments ? leader(segment) : kPadding;
    }
    u32 live_windows = 0;
#pragma unroll
    for (u32 window = 0; window < kWindows; ++window) {
      if (leaders[window] < p.groups) live_windows |= 1U << window;
    }
    const u32 live_through_lane = inclusive_sum(__popc(live_windows));
    const u32 items = from_lane(live_through_lane, 31) * column_tiles;

#pragma unroll 1
    for (; item < items; item += gridDim.x / cluster_blocks<Columns::kBlocks>()) {
      const u32 index = item / column_tiles;
      const u32 owner = first_lane(live_through_lane > index);
      const u32 windows = from_lane(live_windows, owner);
      const u32 later_in_owner = from_lane(live_through_lane, owner) - index - 1;
      const u32 window = first_lane(__popc(windows >> lane >> 1) == later_in_owner);
      emit(batch + window * 32 + owner, item % column_tiles);
    }
    item -= items;
  }
}

// For few rows per expert, where a tile costs what its weights cost. A segment is `alignment` rows, which
// spreads a crowded expert over many SMs.
template <class Columns, class Writer>
__forceinline__ u32 schedule_segments(const auto& p, Writer& writer) {
  deal_segments<Columns>(
      p, ceil_div(p.m, p.alignment), [&](u32 segment) -> u32 { return p.labels[segment * p.alignment]; },
      [&](u32 segment, u32 column_item) {
        writer.walk_run(p, segment * p.alignment, min((segment + 1) * p.alignment, p.m),
                        [&] { Columns::push(p, writer, column_item); });
      });
  return p.alignment;
}

// Cuts M into fixed spans of a tile's height, and a span again wherever the expert changes, which it may at
// each `step` rows. `leader(row)` gives the expert id of such a row.
template <class Columns, class Writer, class Leader>
__forceinline__ u32 schedule_spans(const auto& p, Writer& writer, u32 step, Leader leader) {
  deal_segments<Columns>(
      p, ceil_div(p.m, step),
      [&](u32 segment) {
        const u32 row = segment * step;
        const u32 id = leader(row);
        return step < Writer::kRows && row % Writer::kRows != 0 && leader(row - step) == id ? kPadding : id;
      },
      [&](u32 segment, u32 column_item) {
        const u32 row = segment * step;
        writer.select_rows(p, row, min((row / Writer::kRows + 1) * Writer::kRows, p.m));
        Columns::push(p, writer, column_item);
      });
  return step;
}

// Deals items to the clusters in turn. Moving one seat each round keeps a cluster from always drawing the
// larger tile of a run.
template <u32 kBlocks>
struct Seat {
  u32 seat = blockIdx.x / cluster_blocks<kBlocks>();
  u32 item = seat;

  __forceinline__ void take_next() {
    const u32 clusters = gridDim.x / cluster_blocks<kBlocks>();
    const bool wraps = ++seat == clusters;
    item += wraps ? 1 : clusters + 1;
    if (wraps) seat = 0;
  }
};

constexpr u32 kSlabRows = 64;

// Tile `index` of the near-equal ones, in whole slabs, that a run is cut into. For pairs, two tiles are exact
// halves, even if that costs a slab: the clusters that share the weights then stay in step, and meet in L2.
template <class Columns>
__forceinline__ RowRange tile_of_run(u32 rows, u32 tiles, u32 index) {
  const u32 unit = Columns::kBlocks == 2 && tiles == 2 ? kSlabRows / 2 : kSlabRows;
  const u32 units = ceil_div(rows, unit);
  const u32 least = units / tiles;
  const u32 larger = units % tiles;
  const u32 first = (index * least + min(index, larger)) * unit;
  return {first, min((least + (index < larger ? 1 : 0)) * unit, rows - first)};
}

// For many rows per expert. Walks a window of sampled expert ids along M, cuts each expert's run into
// near-equal tiles of whole 64-row slabs, and deals (tile, column tile) pairs to the clusters in turn.
// Pairs that share weights are neighbours, so they run together and meet in L2.
template <class Columns, class Writer>
__forceinline__ u32 schedule_runs(const auto& p, Writer& writer) {
  constexpr u32 kTileRows = Writer::kRows;
  const u32 lane = lane_index();
  const u32 step = p.alignment % kSlabRows == 0 ? kSlabRows : 32;
  const u32 column_tiles = Columns::count(p);
  Seat<Columns::kBlocks> turn;  // its item is counted from the window's first

#pragma unroll 1
  for (u32 window_row = 0; window_row < p.m;) {
    const u32 id = expert_id_at(p, window_row + lane * step, p.m);
    const u32 run_starts = ballot(id != __shfl_up_sync(kAllLanes, id, 1)) | 1;
    // The last run may go on, so it opens the next window, unless it fills this one.
    const u32 last_start = 31 - __clz(run_starts);
    const u32 samples = last_start > 0 && from_lane(id, 31) < p.groups ? last_start : 32;

    const u32 later_starts = run_starts >> lane >> 1;
    const bool leads_run = (run_starts >> lane & 1) && id < p.groups && lane < samples;
    const u32 run_rows = leads_run ? (later_starts ? __ffs(later_starts) : 32 - lane) * step : 0;
    const u32 items_through_run = inclusive_sum(ceil_div(run_rows, kTileRows)) * column_tiles;
    const u32 items = from_lane(items_through_run, 31);

#pragma unroll 1
    for (; turn.item < items; turn.take_next()) {
      const u32 leader = first_lane(items_through_run > turn.item);
      const u32 rows = from_lane(run_rows, leader);

      const u32 tiles = ceil_div(rows, kTileRows);
      const u32 in_run = turn.item + tiles * column_tiles - from_lane(items_through_run, leader);
      const RowRange tile = tile_of_run<Columns>(rows, tiles, in_run % tiles);
      const u32 first_row = window_row + leader * step + tile.first;
      writer.select_rows(p, first_row, min(first_row + tile.count, p.m), from_lane(id, leader));
      Columns::push(p, writer, in_run / tiles);
    }
    turn.item -= items;
    window_row += samples * step;
  }
  return step;
}

// For the masked and indptr layouts, with any number of rows per expert. The tiles are those of
// schedule_runs, but the runs need not be looked for. Returns whether any count or offset is bad.
template <class Columns, class Writer>
__forceinline__ bool schedule_ranges(const auto& p, Writer& writer) {
  const u32 lane = lane_index();
  const u32 column_tiles = Columns::count(p);
  const auto items_of = [&](u32 rows) { return ceil_div(rows, Writer::kRows) * column_tiles; };
  Seat<Columns::kBlocks> turn;  // its item is counted from the batch's first

  // One offset can put any expert's rows in doubt, so the later batches of offsets are checked beforehand.
  const u32 batches = ceil_div(p.groups, kWindows * 32);
  bool faulty = false;

#pragma unroll 1
  for (u32 pass = p.layout == Layout::kIndptr ? 1 : batches; pass < 2 * batches; ++pass) {
    const u32 batch = (pass < batches ? pass : pass - batches) * kWindows * 32;
    // Lane l holds experts l, l + 32, ..., whose items are numbered lane by lane.
    u32 own_items = 0;
#pragma unroll
    for (u32 window = 0; window < kWindows; ++window) {
      const ExpertRows expert = rows_of(p, batch + window * 32 + lane);
      own_items += items_of(expert.rows.count);
      faulty |= !expert.sound;
    }
    faulty = ballot(faulty) != 0;
    if (pass < batches) continue;
    const u32 items_through_lane = inclusive_sum(own_items);
    const u32 items = from_lane(items_through_lane, 31);

#pragma unroll 1
    for (; turn.item < items; turn.take_next()) {
      const u32 owner = first_lane(items_through_lane > turn.item);
      const u32 in_owner = turn.item - from_lane(items_through_lane - own_items, owner);
      const u32 candidate = lane < kWindows ? batch + lane * 32 + owner : p.groups;
      const RowRange range = rows_of(p, candidate).rows;
      const u32 items_through_window = inclusive_sum(items_of(range.count));
      // Only offsets that fall and rise again can make the sums above wrap.
      if (ballot(items_through_window > in_owner) == 0) continue;
      const u32 window = first_lane(items_through_window > in_owner);
      const u32 rows = from_lane(range.count, window);
      const u32 tiles = ceil_div(rows, Writer::kRows);
      const u32 in_run = in_owner + tiles * column_tiles - from_lane(items_through_window, window);
      if (in_run >= tiles * column_tiles) continue;
      const RowRange tile = tile_of_run<Columns>(rows, tiles, in_run % tiles);
      writer.select_range(from_lane(candidate, window), from_lane(range.first, window) + tile.first,
                          tile.count);
      if (faulty) [[unlikely]] {
        writer.drop_rows([&](u32 row) { return is_in_doubt(p, row); });
      }
      Columns::push(p, writer, in_run / tiles);
    }
    turn.item -= items;
  }
  return faulty;
}

}  // namespace ingot::kernels::gemm
