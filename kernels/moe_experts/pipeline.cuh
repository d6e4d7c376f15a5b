// The producers of the experts' kernel: one warp takes items and loads their weights, and others gather the
// tokens.
//
// Blocks take items by ticket and finish them in order, so the earliest unfinished item can always run,
// however few blocks are resident. Only a down item's tokens wait for the gate and up items of its rows; its
// weights are loaded meanwhile, so memory stays busy between the two products.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/ring.cuh"
#include "kernels/moe_experts/params.h"

namespace ingot::kernels::moe_experts {

template <u32 kTileM>
struct Item {
  u32 product;  // kProducts after the last item
  u32 first_panel;
  u32 rows;
  u32 counter;  // of its tile of rows, in Schedule::finished_items
  u32 slots[kTileM];
  float scales[kTileM];  // of rows in E4M3, which arrive with the first stage
  Mbarrier stored;       // by the consumers
};

constexpr u32 kQueuedItems = 4;

template <u32 kTileM>
using ItemQueue = Ring<Item<kTileM>, kQueuedItems>;

struct StageBarriers {
  Mbarrier gathered[kMostStages];  // only for wgmma
  Mbarrier full[kMostStages];
  Mbarrier empty[kMostStages];
};

// A position among stages whose size the launch chooses.
struct StageCursor {
  const ExpertsParams& p;
  StageBarriers& barriers;
  u8* stages;
  u32 index = 0;
  u32 parity = 0;

  __forceinline__ u8* tokens() const { return stages + index * p.stage_bytes; }
  __forceinline__ u32 slab_bytes() const { return p.schedule.tile_rows * kSlabBytes; }
  __forceinline__ u32 panel_offset(const Product& product, u32 panel) const {
    return product.stage_slabs * slab_bytes() + panel * product.pitch();
  }
  __forceinline__ Mbarrier& gathered() const { return barriers.gathered[index]; }
  __forceinline__ Mbarrier& full() const { return barriers.full[index]; }
  __forceinline__ Mbarrier& empty() const { return barriers.empty[index]; }

  __forceinline__ void advance() {
    if (++index != p.stages) return;
    index = 0;
    parity ^= 1;
  }
};

__forceinline__ void load_weights(const Product& product, u32 expert, bool once, u32 first_panel,
                                  StageCursor& stage) {
  const PackedLayout& layout = product.layout;
  const u32 panel = first_panel + lane_index();
  const bool live = lane_index() < product.tile_panels && panel < layout.panels;
  const u32 offset = stage.panel_offset(product, lane_index());
  const u32 step = product.stage_chunks() * layout.chunk_bytes;
  const u8* from = product.weights + expert * product.expert_bytes + u64{panel} * layout.panel_bytes();
#pragma unroll 1
  for (u32 left = layout.panel_bytes(); left != 0; from += step, stage.advance()) {
    const u32 bytes = left <= step + layout.trailer_bytes ? left : step;
    stage.empty().wait(stage.parity ^ 1);
    if (live) bulk_load(stage.tokens() + offset, from, bytes, stage.full(), once);
    stage.full().arrive();
    left -= bytes;
  }
}

// One warp's whole job.
template <u32 kTileM>
__forceinline__ void schedule_items(const ExpertsParams& p, ItemQueue<kTileM>& queue, StageCursor stage) {
  const Schedule& schedule = p.schedule;
  const u32 routed_tiles = __ldcg(schedule.routed_tiles);
  for (Cursor<ItemQueue<kTileM>> item{queue};;) {
    item.wait_empty();
    u32 ticket = from_lane(lane_index() == 0 ? atomicAdd(schedule.tickets, 1U) : 0, 0);
    u32 index = 0;
#pragma unroll 1
    for (; index < kProducts; ++index) {
      const u32 items =
          (index % 2 == 0 ? schedule.shared_tiles : routed_tiles) * p.products[index].column_tiles;
      if (ticket < items) break;
      ticket -= items;
    }
    if (lane_index() == 0) item->product = index;
    if (index == kProducts) return item.publish();

    const Product& product = p.products[index];
    const bool routed = index % 2 != 0;
    const u32 most = kTileM > 32 ? product.tiles_together : 1;
    const u32 first_tile = ticket / (most * product.column_tiles) * most;
    const u32 together =
        kTileM > 32 ? min(most, (routed ? routed_tiles : schedule.shared_tiles) - first_tile) : 1;
    ticket -= first_tile * product.column_tiles;
    const u32 tile = first_tile + ticket % together;
    const u32 first_panel = ticket / together * product.tile_panels;
    const u32 first_row = tile * schedule.tile_rows;
    const RowTile rows =
        routed ? schedule.tiles[tile] : RowTile{0, min(schedule.tile_rows, p.tokens - first_row)};
    u32 slots[kTileM / 32];
#pragma unroll
    for (u32 i = 0; i < kTileM / 32; ++i) {
      const u32 row = first_row + min(i * 32 + lane_index(), schedule.tile_rows - 1);
      slots[i] = routed ? __ldcg(schedule.slots + row) : row;
    }
#pragma unroll
    for (u32 i = 0; i < kTileM / 32; ++i) item->slots[i * 32 + lane_index()] = slots[i];
    if (lane_index() == 0) {
      item->first_panel = first_panel;
      item->rows = rows.rows;
      item->counter = tile + (routed ? schedule.shared_tiles : 0);
    }
    item.publish();
    // Weights that no later tile needs leave L2 first, which keeps the products' rows there. With tiles of
    // many rows, that is slower.
    load_weights(product, rows.expert, kTileM <= 32 && rows.rows < schedule.tile_rows, first_panel, stage);
  }
}

__forceinline__ void wait_for_count(const u32* counter, u32 wanted) {
  for (u32 count = 0; count != wanted;)  // NOLINT(bugprone-infinite-loop): the load sets it
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
}

// Runs `body(item, product)`, which must release the item.
template <u32 kTileM>
__forceinline__ void for_each_item(ItemQueue<kTileM>& queue, auto body) {
  for (Cursor<ItemQueue<kTileM>> item{queue};;) {
    item.wait_full();
    const u32 product = from_lane(item->product, 0);
    if (product == kProducts) return;
    body(item, product);
  }
}

// One warp's whole job. A release at the GPU's scope takes a microsecond, which the consumers need not wait.
template <u32 kTileM>
__forceinline__ void announce_items(const ExpertsParams& p, ItemQueue<kTileM>& queue) {
  for_each_item(queue, [&](auto& item, u32 index) {
    u32* const counter = p.schedule.finished_items + item->counter;
    item->stored.wait(item.parity);
    item.release();
    if (index < kSharedDown && lane_index() == 0)
      asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
  });
}

// One warp's whole job. wgmma reads through the async proxy what cp.async wrote, and the fence between them
// would hold up a consumer.
template <u32 kTileM>
__forceinline__ void fence_tokens(const ExpertsParams& p, ItemQueue<kTileM>& queue, StageCursor stage) {
  for_each_item(queue, [&](auto& item, u32 index) {
    item.release();
    const Product& product = p.products[index];
#pragma unroll 1
    for (u32 chunk = 0; chunk < product.layout.chunks; chunk += product.stage_chunks(), stage.advance()) {
      stage.gathered().wait(stage.parity);
      fence_shared_for_tma();
      stage.full().arrive();
    }
  });
}

// The whole job of kGatherWarps warps. A team of eight lanes copies a row of a slab. Where there are more
// teams than rows, they take a stage's slabs in turn.
template <u32 kGatherWarps, bool kFenced, bool kQuantized, u32 kTileM>
__forceinline__ void gather_tokens(const ExpertsParams& p, ItemQueue<kTileM>& queue, StageCursor stage,
                                   u32 thread) {
  constexpr u32 kTeams = kGatherWarps * 4;
  constexpr u32 kOwnRows = kTileM / kTeams;
  const u32 piece = thread % 8;
  for_each_item(queue, [&](auto& item, u32 index) {
    const Product& product = p.products[index];
    const u32 rows = from_lane(item->rows, 0);
    const u32 row_bits = 32 - __clz(min(rows, kTeams) - 1);
    const u32 first_row = thread / 8 & ((1U << row_bits) - 1);
    u32 sources[kOwnRows];
#pragma unroll
    for (u32 i = 0; i < kOwnRows; ++i) {
      if (i != 0 && i * kTeams >= rows) break;
      const u32 row = min(first_row + i * kTeams, rows - 1);
      sources[i] = item->slots[row] / product.slots_per_row;
      if (kQuantized && piece == 0 && thread / 8 + i * kTeams < rows)
        copy_word_async(item->scales + row, reinterpret_cast<const u32*>(product.in_scales + sources[i]));
    }
    if (!kQuantized && index >= kSharedDown)
      wait_for_count(p.schedule.finished_items + item->counter, p.products[index - kSharedDown].column_tiles);
    item.release();

    const u32 place = first_row * kSlabBytes + (piece ^ first_row % 8) * 16;
    const u32 all_slabs = ceil_div(product.in_bytes, kSlabBytes);
#pragma unroll 1
    for (u32 first = 0; first < all_slabs; first += product.stage_slabs, stage.advance()) {
      const u32 slabs = min(product.stage_slabs, all_slabs - first);
      stage.empty().wait(stage.parity ^ 1);
#pragma unroll 1
      for (u32 slab = thread / 8 >> row_bits; slab < slabs; slab += kTeams >> row_bits) {
        const u32 to = shared_address(stage.tokens()) + slab * stage.slab_bytes() + place;
        const u32 column = (first + slab) * kSlabBytes + piece * 16;
        const bool within = column < product.in_bytes;
        const u8* const from = product.in + (within ? column : 0);
#pragma unroll
        for (u32 i = 0; i < kOwnRows; ++i) {
          if (i != 0 && i * kTeams >= rows) break;
          // A tile for wgmma has room for copies of its last row, which cost less than a branch.
          if (kFenced || first_row + i * kTeams < rows)
            copy_or_zero_async(to + i * kTeams * kSlabBytes, from + u64{sources[i]} * product.in_stride_bytes,
                               within ? 16 : 0);
        }
      }
      (kFenced ? stage.gathered() : stage.full()).arrive_after_copies();
    }
  });
}

}  // namespace ingot::kernels::moe_experts
