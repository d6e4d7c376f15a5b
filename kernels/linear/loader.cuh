// The stages of the tiled product, and the two warps that fill them.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/entry.cuh"
#include "kernels/gemm/rows/dense.cuh"
#include "kernels/linear/params.h"

namespace ingot::kernels::linear {

constexpr u32 kConsumers = 8 * 32;

struct Barriers {
  Mbarrier tokens[kMostStages];
  Mbarrier weights[kMostStages];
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
  __forceinline__ Mbarrier& has_tokens() const { return barriers().tokens[index]; }
  __forceinline__ Mbarrier& has_weights() const { return barriers().weights[index]; }
  __forceinline__ Mbarrier& empty() const { return barriers().empty[index]; }

  __forceinline__ void wait_full() const {
    has_weights().wait(parity);
    has_tokens().wait(parity);
  }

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

// Runs `load(stage, tile's origin, slab)` on each stage as it becomes empty. What lies past the end of a
// tensor map arrives as zeros.
__forceinline__ void fill_stages(const TilesParams& p, const Share& share, auto load) {
  Stage stage{p};
  share.for_each_tile([&](gemm::Origin origin) {
#pragma unroll 1
    for (u32 slab = share.first_slab; slab < share.end_slab; ++slab, stage.advance()) {
      stage.empty().wait(stage.parity ^ 1);
      load(stage, origin, slab);
    }
  });
}

// One warp's whole job.
__forceinline__ void load_tokens(const TilesParams& p, const Share& share) {
  if (elect_one()) prefetch_tensor_map(p.tokens);
  join_stream_order();
  fill_stages(p, share, [&](const Stage& stage, gemm::Origin origin, u32 slab) {
    if (elect_one()) {
      stage.has_tokens().expect(p.tile_rows * kSlabBytes);
      tma_load(stage.tokens(), p.tokens, {slab * kSlabBytes, origin.down}, stage.has_tokens());
    }
    stage.has_tokens().arrive();
  });
}

// Likewise. It keeps only as much in flight as memory needs, since the prologue's loads and the tokens queue
// behind that.
template <bool kFp8>
__forceinline__ void load_weights(const TilesParams& p, const Share& share) {
  if (!p.weights_are_ready) join_stream_order();
  const bool once = share.down == 1;
  Stage oldest{p};
  u32 in_flight = 0;
  fill_stages(p, share, [&](const Stage& stage, gemm::Origin origin, u32 slab) {
    if (kFp8 && p.scaling == Scaling::kBlock && slab == share.first_slab) {
      // The consumers would wait for memory. A lane takes a sector.
      const u32 own = min(slab + lane_index() * 8, share.end_slab - 1);
      prefetch_to_l2(p.weight_scales + origin.across / kScaleColumns * p.slabs + own);
    }
    if (in_flight == p.stages_in_flight) {
      oldest.has_weights().wait(oldest.parity);
      oldest.advance();
    } else {
      ++in_flight;
    }
    if (is_packed<kFp8>(p)) {
      // A slab is a chunk of each panel, and each lane takes one.
      const u32 bytes = p.layout.chunk_bytes;
      const u8* const chunk = share.panel_at(origin.across + lane_index() * gemm::kPackedRows) + slab * bytes;
      if (lane_index() < kPackedColumns / gemm::kPackedRows)
        bulk_load(stage.weights() + lane_index() * bytes, chunk, bytes, stage.has_weights(), once);
    } else if (elect_one()) {
      stage.has_weights().expect(p.tile_columns * kSlabBytes);
      const Corner corner{slab * kSlabBytes, origin.across};
      once ? tma_load_once(stage.weights(), p.weights, corner, stage.has_weights())
           : tma_load(stage.weights(), p.weights, corner, stage.has_weights());
    }
    stage.has_weights().arrive();
  });
}

}  // namespace ingot::kernels::linear
