// The warp-specialised FP8 pipeline of Blackwell. The first warps drain TMEM, a quarter of its lanes each.
//
//   scheduler --queue--> all other warps
//   TMA producer --stages--> MMA warp --accumulators--> epilogue warps
//
// A mainloop adds the way of the scales, and what the MMA warp and the epilogue warps do.
//
// All blocks of a cluster work on the same tile, which kCluster says how to divide:
//   1               There is one block.
//   2               2-CTA MMA. Each block has kTileM of the rows, and loads half of the weights. The leader
//                   issues all MMAs, and its barriers count both blocks' bytes and releases.
//   kSizedAtLaunch  Split-K.
//
// Config: Params, Rows, Epilogue, kTileM, kTileN, kStages, kCluster, kBoxRows, kTallBoxRows.
// Params: a, a_tall, b, n, k_blocks, gather if gated, and what the parts ask for.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/rows/columns.cuh"
#include "kernels/gemm/sm100/row_buffer.cuh"

namespace ingot::kernels::gemm::sm100 {

template <class C, u32 kEpilogueWarps, u32 kAccumulators>
struct Fp8Pipeline {
  using Params = typename C::Params;
  using Items = ClusterColumns<C::kTileN, C::kCluster, C::Epilogue::kGated>;

  enum Role : u32 { kScheduler = kEpilogueWarps, kTmaProducer, kScaleFetcher, kMmaIssuer, kWarps };
  static constexpr u32 kGroup = C::kCluster == 2 ? 2 : 1;
  static constexpr u32 kWeightBlocks = C::kTileN / kScaleBlock;
  static_assert(C::kCluster <= 2 && kWeightBlocks % kGroup == 0);

  struct Stage {
    u8 tokens[C::kTileM][kScaleBlock];
    u8 weights[kWeightBlocks / kGroup][kScaleBlock][kScaleBlock];
  };
  using Stages = Ring<Stage, C::kStages, 1024>;
  using Accumulators = Ring<InTensorMemory, kAccumulators>;

  Stages stages;
  Accumulators accumulators;
  // With a short K a tile is one stage, and the queue must reach past both rings.
  Ring<QueuedTile<kGroup * C::kTileM>, C::kStages + kAccumulators + 2> queue;
  typename C::Rows rows;
  u32 tensor_memory;

  static __forceinline__ u32 rank_in_group() { return blockIdx.x % kGroup; }

  // This block's rows of a queued tile, of which the second of a pair may have none.
  static __forceinline__ Tile own_rows(Tile tile) {
    if constexpr (kGroup == 2) {
      const u32 before = rank_in_group() * C::kTileM;
      tile.first_row += before;
      tile.rows = min(tile.rows - min(tile.rows, before), C::kTileM);
    }
    return tile;
  }

  // This block's K blocks. A cluster has no more blocks than there are of those.
  struct KRange {
    u32 first = 0;
    u32 end;

    __forceinline__ explicit KRange(const Params& p) : end(p.k_blocks) {
      if constexpr (C::kCluster == kSizedAtLaunch) {
        const u32 splits = cluster_blocks<kSizedAtLaunch>();
        first = blockIdx.x % splits * p.k_blocks / splits;
        end = (blockIdx.x % splits + 1) * p.k_blocks / splits;
      }
    }
  };

  // The first of the `block`th 128 weight rows of a tile.
  static __forceinline__ u32 weight_row(const Params& p, const Tile& tile, u32 block) {
    return tile.first_column + block * (C::Epilogue::kGated ? p.n / 2 : kScaleBlock);
  }

  // Called by all threads, after any other barrier's init and before the PDL wait.
  __forceinline__ void init(const Params& p, u32 warp) {
    C::Rows::prefetch(p);
    if (warp == 0) rows.init(kEpilogueWarps);
    if (warp == 1) stages.init(1, 1);
    if (warp == 2) accumulators.init(1, kGroup * kEpilogueWarps);
    if (warp == 3) queue.init(32, 32 * (kWarps - 1));
    if (warp == kScheduler && elect_one()) {
      prefetch_tensor_map(p.b);
      prefetch_tensor_map(p.a);
      prefetch_tensor_map(p.a_tall);
    }
    if constexpr (C::kCluster != 1) sync<true>();
  }

  // Called by all threads, after the PDL wait: a predecessor that shares the SM may still be waiting for its
  // own columns. Returns the base of the block's TMEM, which products that run in turn may share.
  __forceinline__ u32 allocate(u32 warp) {
    __syncwarp();
    if (warp == 0) tcgen05::allocate<kGroup>(tensor_memory, tcgen05::kMostColumns);
    sync<kGroup == 2>();
    return from_lane(tensor_memory, 0);
  }

  // Called by all threads. No block leaves while another may still reach into it.
  static __forceinline__ void deallocate(u32 warp, u32 base) {
    sync<C::kCluster != 1>();
    if (warp == 0) tcgen05::deallocate<kGroup>(base, tcgen05::kMostColumns);
  }

  // Rows past the last live one's box keep what an earlier tile left, which affects only their own results.
  // If the rows are gathered, each lane has a box of four.
  __forceinline__ void load_operands(const Params& p) {
    Cursor<Stages> stage{stages};
    const KRange range(p);
    const auto load = [&](void* to, const TensorMap& map, Corner at) {
      if constexpr (kGroup == 2) {
        tma_load_for_pair(to, map, at, stage.full());
      } else {
        tma_load(to, map, at, stage.full());
      }
    };
    for_each_tile(queue, [&](const Tile& queued, const u32*) {
      const Tile tile = own_rows(queued);
      const bool tall = queued.rows > 2 * C::kBoxRows;
      const u32* const indices = gathered_rows<C>(p);
      const u32 box_rows = indices != nullptr ? 4 : tall ? C::kTallBoxRows : C::kBoxRows;
      const u32 own_row = lane_index() * 4;
      const bool gathers = indices != nullptr && own_row < tile.rows;
      u32 sources[4] = {};
#pragma unroll
      for (u32 i = 0; gathers && i < 4; ++i)
        sources[i] = indices[tile.first_row + min(own_row + i, tile.rows - 1)];
      const u32 bytes = (Items::width(p) + ((queued.rows + box_rows - 1) & -box_rows)) * kScaleBlock;
#pragma unroll 1
      for (u32 k = range.first * kScaleBlock; k < range.end * kScaleBlock;
           k += kScaleBlock, stage.advance()) {
        stage.wait_empty();
        if (elect_one()) {
          if (rank_in_group() == 0) stage.full().arrive_expecting(bytes);
#pragma unroll
          for (u32 block = 0; block < kWeightBlocks / kGroup; ++block)
            load(stage->weights[block], p.b, {k, weight_row(p, tile, block + rank_in_group()), tile.expert});
#pragma unroll 1
          for (u32 row = 0; indices == nullptr && row < tile.rows; row += box_rows)
            load(stage->tokens[row], tall ? p.a_tall : p.a, {k, tile.first_row + row});
        }
        if (gathers) tma_gather<kGroup>(stage->tokens[own_row], p.a, k, sources, stage.full());
        __syncwarp();
      }
    });
    // The leader's last commits are asynchronous, so the cluster's barrier does not wait for them.
    if constexpr (kGroup == 2) drain(stage, C::kStages);
  }

  // The MMA warp's view of the stages.
  struct Operands {
    Cursor<Stages> stage;
    u64 tokens = tcgen05::tile_descriptor(shared_address(stage->tokens));
    u64 weights = tcgen05::tile_descriptor(shared_address(stage->weights));

    // Runs `multiply(tokens, weights, step)` on each kK values of the next K block. The stage is freed when
    // those MMAs have finished.
    template <u32 kK, class Multiply>
    __forceinline__ void consume(Multiply multiply) {
      stage.wait_full();
      tcgen05::fence_after_sync();
#pragma unroll
      for (u32 step = 0; step < kScaleBlock / kK; ++step) {
        const u32 offset = stage.offset + step * kK / 16;
        multiply(tokens + offset, weights + offset, step);
      }
      tcgen05::commit<kGroup>(stage.slot().empty);
      stage.advance();
    }
  };

  // The MMA warp of a mainloop that applies the scales in registers: each K block has an accumulator of its
  // own. The time is then that of the registers, so a longer K would gain nothing.
  template <bool kSwapAb>
  __forceinline__ void multiply_unscaled(const Params& p, u32 base) {
    Operands operands{{stages}};
    Cursor<Accumulators> accumulator{accumulators};
    const KRange range(p);
    for_each_tile(queue, [&](const Tile& tile, const u32*) {
      if (rank_in_group() != 0) return;
      const u32 width = kSwapAb ? ceil_div(from_lane(tile.rows, 0), 16U) * 16 : C::kTileN;
      const u32 instruction = tcgen05::plain_instruction(kGroup * tcgen05::kLanes, width);
#pragma unroll 1
      for (u32 block = range.first; block < range.end; ++block, accumulator.advance()) {
        const u32 product = base + accumulator.index() * C::kTileN;
        accumulator.wait_empty();
        operands.template consume<tcgen05::kMmaK>([&](u64 tokens, u64 weights, u32 step) {
          tcgen05::multiply<kGroup>(product, kSwapAb ? weights : tokens, kSwapAb ? tokens : weights,
                                    instruction, step > 0);
        });
        tcgen05::commit<kGroup>(accumulator.full());
      }
    });
  }

 private:
  template <bool kWholeCluster>
  static __forceinline__ void sync() {
    __syncwarp();
    tcgen05::fence_before_sync();
    if constexpr (kWholeCluster) {
      sync_cluster();
    } else {
      __syncthreads();
    }
    tcgen05::fence_after_sync();
  }
};

// A whole warp's part in one product.
template <class Mainloop, class C = typename Mainloop::Config>
__forceinline__ void run_warp(const typename C::Params& p, const LaunchState& launch,
                              typename Mainloop::Shared& shared, u32 warp, u32 base) {
  using Pipeline = typename Mainloop::Pipeline;
  // Two warpgroups that keep 128 sums in each thread need most of the third's registers.
  constexpr bool kReallocate = Mainloop::kEpilogueWarps == 8 && C::kTileN == 256;
  if (warp < Mainloop::kEpilogueWarps) {
    if constexpr (kReallocate) grow_registers<216>();
    shared.rows.template check<C>(p, warp, Mainloop::kEpilogueWarps);
    typename Mainloop::EpilogueWarp epilogue{p, shared, warp, base};
    for_each_tile(shared.queue, [&](const Tile& tile, const u32* live) {
      if constexpr (Pipeline::kGroup == 2) {
        epilogue.run(Pipeline::own_rows(tile), live + Pipeline::rank_in_group() * C::kTileM / 32);
      } else {
        epilogue.run(tile, live);
      }
    });
    return;
  }
  if constexpr (kReallocate) shrink_registers<72>();
  if (warp == Pipeline::kScheduler) {
    shared.rows.template schedule<C, typename Pipeline::Items>(p, launch, shared.queue);
  } else if (warp == Pipeline::kTmaProducer) {
    shared.load_operands(p);
  } else if (warp == Pipeline::kScaleFetcher) {
    Mainloop::fetch_scales(p, launch, shared);
  } else {
    Mainloop::multiply(p, shared, base);
  }
}

}  // namespace ingot::kernels::gemm::sm100
