// The stages of the tiled product, and the warp that fills them.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/entry.cuh"
#include "kernels/gemm/rows/dense.cuh"
#include "kernels/linear/params.h"

namespace ingot::kernels::linear {

constexpr u32 kConsumers = 8 * 32;

struct Barriers {
  Mbarrier full[kMostStages];
  Mbarrier empty[kMostStages];
};
static_assert(sizeof(Barriers) <= kBarrierBytes);

__forceinline__ u8* first_stage() { return &shared_memory<u8>() + kBarrierBytes; }

template <bool kFp8>
__forceinline__ bool is_packed(const TilesParams& p) {
  return !kFp8 && p.packed != nullptr;
}

struct Stage {
  const TilesParams& p;
  u32 index = 0;
  u32 parity = 0;
  // The shuffle keeps the assembler from working this out again for each slab.
  u32 base = from_lane(shared_address(&shared_memory<Barriers>()), 0);

  __forceinline__ u32 address() const { return base + kBarrierBytes + index * p.stage_bytes; }
  __forceinline__ u8* tokens() const { return static_cast<u8*>(__cvta_shared_to_generic(address())); }
  __forceinline__ u8* weights() const { return tokens() + p.tile_rows * kSlabBytes; }
  __forceinline__ Barriers& barriers() const {
    return *static_cast<Barriers*>(__cvta_shared_to_generic(base));
  }
  __forceinline__ Mbarrier& full() const { return barriers().full[index]; }
  __forceinline__ Mbarrier& empty() const { return barriers().empty[index]; }

  __forceinline__ void advance() {
    if (++index != p.stages) return;
    index = 0;
    parity ^= 1;
  }
};

// A block's work. The blocks of a cluster split K, and then have one tile between them.
struct Share {
  const TilesParams& p;
  u32 splits = cluster_blocks<kSizedAtLaunch>();
  u32 rank = blockIdx.x % splits;
  u32 first_slab = rank * p.slabs / splits;
  u32 end_slab = (rank + 1) * p.slabs / splits;
  u32 down = ceil_div(p.out.m, p.tile_rows);
  u32 across = ceil_div(p.out.n, p.tile_columns);

  // In rows and columns of the output.
  __forceinline__ gemm::Origin origin_of(u32 tile) const {
    const gemm::Origin origin = gemm::rasterize(tile, down, across);
    return {origin.down * p.tile_rows, origin.across * p.tile_columns};
  }

  // Within a tile, unless the weights are packed. The two warpgroups share its rows, or else its columns.
  __forceinline__ gemm::Origin part_of(u32 warp) const {
    return p.width == p.tile_columns ? gemm::Origin{warp * 16, 0}
                                     : gemm::Origin{warp % 4 * 16, warp / 4 * p.width};
  }

  __forceinline__ void for_each_tile(auto body) const {
#pragma unroll 1
    for (u32 tile = blockIdx.x / splits; tile < down * across; tile += gridDim.x) body(origin_of(tile));
  }

  // A panel past the end repeats the last, and its results are dropped.
  __forceinline__ const u8* panel_at(u32 column) const {
    return p.packed + u64{min(column / gemm::kPackedRows, p.layout.panels - 1)} * p.layout.panel_bytes();
  }
};

// A whole warp. What lies past the end of a tensor map arrives as zeros.
template <bool kFp8>
struct Loader {
  const TilesParams& p;
  const Share& share;

  __forceinline__ void run() const {
    // What the stages cannot take of the first tile's weights waits in L2.
    constexpr u32 kPrefetchedBytes = 128 << 10;
    const u32 column = share.origin_of(blockIdx.x / share.splits).across;
    const u32 slabs = share.end_slab - share.first_slab;
    u32 loaded = p.weights_are_ready ? min(slabs, p.stages) : 0;
#pragma unroll 1
    for (u32 i = 0; i < loaded; ++i) load_weights({p, i}, column, share.first_slab + i);
#pragma unroll 1
    for (u32 i = loaded; i < slabs && (i - loaded) * weight_bytes() < kPrefetchedBytes; ++i)
      prefetch_weights(column, share.first_slab + i);
    if (elect_one()) prefetch_tensor_map(p.tokens);
    join_stream_order();

    Stage stage{p};
    share.for_each_tile([&](gemm::Origin origin) {
#pragma unroll 1
      for (u32 slab = share.first_slab; slab < share.end_slab; ++slab, stage.advance()) {
        stage.empty().wait(stage.parity ^ 1);
        if (loaded == 0) load_weights(stage, origin.across, slab);
        loaded -= min(loaded, 1U);
        load_tokens(stage, origin.down, slab);
      }
    });
  }

 private:
  static constexpr u32 kPanels = kPackedColumns / gemm::kPackedRows;

  __forceinline__ u32 weight_bytes() const {
    return is_packed<kFp8>(p) ? kPanels * p.layout.chunk_bytes : p.tile_columns * kSlabBytes;
  }
  // A slab is a chunk of each panel, and each lane takes one.
  __forceinline__ const u8* own_chunk(u32 column, u32 slab) const {
    return share.panel_at(column + lane_index() * gemm::kPackedRows) + slab * p.layout.chunk_bytes;
  }

  __forceinline__ void prefetch_weights(u32 column, u32 slab) const {
    if (is_packed<kFp8>(p)) {
      if (lane_index() < kPanels) bulk_prefetch(own_chunk(column, slab), p.layout.chunk_bytes);
    } else if (elect_one()) {
      tma_prefetch(p.weights, slab * kSlabBytes, column);
    }
  }

  __forceinline__ void load_weights(const Stage& stage, u32 column, u32 slab) const {
    const bool once = share.down == 1;
    if (is_packed<kFp8>(p)) {
      const u32 bytes = p.layout.chunk_bytes;
      if (lane_index() < kPanels)
        bulk_load(stage.weights() + lane_index() * bytes, own_chunk(column, slab), bytes, stage.full(), once);
    } else if (elect_one()) {
      stage.full().expect(weight_bytes());
      const Corner corner{slab * kSlabBytes, column};
      once ? tma_load_once(stage.weights(), p.weights, corner, stage.full())
           : tma_load(stage.weights(), p.weights, corner, stage.full());
    }
  }

  __forceinline__ void load_tokens(const Stage& stage, u32 row, u32 slab) const {
    if (elect_one()) {
      stage.full().expect(p.tile_rows * kSlabBytes);
      tma_load(stage.tokens(), p.tokens, {slab * kSlabBytes, row}, stage.full());
    }
    stage.full().arrive();
  }
};

}  // namespace ingot::kernels::linear
