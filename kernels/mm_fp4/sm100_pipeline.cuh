// What the FP4 GEMM's Blackwell programs share. The first four warps drain tensor memory, a quarter of its
// lanes each.
//
//   loader (TMA) --stages--> MMA warp --accumulators--> epilogue warps
//
// The MMA's left operand gives the lanes of an accumulator, and its right operand the columns. Scales come in
// runs: four for each of a panel's 128 rows, which the 128x4 layout keeps just as tcgen05.cp wants them.
//
// Parameters: MX, and STAGES, the most that there can be.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/entry.cuh"
#include "kernels/common/tensor_memory.cuh"
#include "kernels/mm_fp4/output.cuh"
#include "kernels/mm_fp4/sm100_params.h"

namespace ingot::kernels::mm_fp4 {

constexpr u32 kEpilogueWarps = 4;
enum Role : u32 { kMultiplier = kEpilogueWarps, kLoader, kWarps };
static_assert(INGOT_THREADS == kWarps * 32 && kPanelRows == tcgen05::kLanes);

constexpr u32 kStageRowBytes = kStageK / 2;
constexpr u32 kRunK = 4 * fp4_block(MX);
constexpr u32 kStageRuns = kStageK / kRunK;
constexpr u32 kChunkColumns = 32;  // of one load from tensor memory

struct Run {
  uint4 lines[32];
};

// The right operand comes last, so that a stage can end with the last row in use.
template <u32 kRightPanels>
struct Stage {
  static constexpr u32 kPanels = 1 + kRightPanels;
  static constexpr u32 kRunColumns = kPanels * tcgen05::kScaleColumns;
  static constexpr u32 kScaleColumns = kStageRuns * kRunColumns;

  u8 left[kPanelRows][kStageRowBytes];
  Run scales[kPanels][kStageRuns];  // the left operand's first
  u8 right[kRightPanels * kPanelRows][kStageRowBytes];

  static constexpr u32 bytes(u32 right_rows) {
    return sizeof(Stage) - sizeof(right) + right_rows * kStageRowBytes;
  }
};

// Of the stage that starts at `k`.
__forceinline__ u32 runs_in_stage(const Sizes& sizes, u32 k) {
  return min(ceil_div(sizes.k - k, kRunK), kStageRuns);
}

// Rows past the end are never stored, so a panel that does not exist may have the scales of the last.
__forceinline__ const Run* runs_of(const ScaledOperand& operand, const Sizes& sizes, u32 rows,
                                   u32 first_row) {
  const u32 panel = min(first_row, rows - 1) / kPanelRows;
  return reinterpret_cast<const Run*>(operand.scales) + u64{panel} * ceil_div(sizes.k, kRunK);
}

// The copy is to every block of a cluster of kBlocks, as in tma_load(). The barrier must expect its bytes.
template <u32 kBlocks = 1>
__forceinline__ void load_runs(Run* shared, const Run* global, u32 runs, Mbarrier& barrier) {
#define INGOT_BULK_LOAD "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#define INGOT_BULK_OPERANDS \
  "r"(shared_address(shared)), "l"(global), "r"(runs * u32{sizeof(Run)}), "r"(barrier.address())
  if constexpr (kBlocks == 1) {
    asm volatile(INGOT_BULK_LOAD " [%0], [%1], %2, [%3];" ::INGOT_BULK_OPERANDS : "memory");
  } else {
    asm volatile(INGOT_BULK_LOAD ".multicast::cluster [%0], [%1], %2, [%3], %4;" ::INGOT_BULK_OPERANDS,
                 "h"(static_cast<u16>((1U << kBlocks) - 1))
                 : "memory");
  }
}

// The stages' barriers lie apart from their data, which leaves no gaps between swizzled tiles.
struct StageBarriers {
  Mbarrier full[STAGES];
  Mbarrier empty[STAGES];
};

// As a Cursor, for stages whose size and number may depend on the call.
template <class Stage>
struct StageCursor {
  u8* room;
  StageBarriers& barriers;
  u32 right_rows;
  u32 count;
  u32 index = 0;
  u32 parity = 0;

  __forceinline__ Stage* operator->() const {
    return reinterpret_cast<Stage*>(room + index * Stage::bytes(right_rows));
  }
  __forceinline__ Mbarrier& full() const { return barriers.full[index]; }
  __forceinline__ Mbarrier& empty() const { return barriers.empty[index]; }
  __forceinline__ void wait_full() const { full().wait(parity); }
  __forceinline__ void wait_empty() const { empty().wait(parity ^ 1); }

  // Values outside an operand arrive as zeros, and count.
  __forceinline__ void expect(u32 runs) const {
    full().arrive_expecting((kPanelRows + right_rows) * kStageRowBytes + Stage::kPanels * runs * sizeof(Run));
  }

  __forceinline__ void advance() {
    if (++index == count) {
      index = 0;
      parity ^= 1;
    }
  }
};

// kReaders blocks read what a block's loader fetches. The last columns of tensor memory hold kScaleSets
// stages' scales. A set is freed only by the MMAs that read it, since a copy is not ordered after earlier
// MMAs.
template <class Stage, u32 kReaders, u32 kScaleSets, u32 kAccumulators>
struct Pipeline {
  using Accumulators = Ring<InTensorMemory, kAccumulators>;
  using ScaleSets = Ring<InTensorMemory, kScaleSets>;
  static constexpr u32 kFirstScaleColumn = kTensorColumns - kScaleSets * Stage::kScaleColumns;

  StageBarriers stages;
  ScaleSets scale_sets;
  Accumulators accumulators;
  u32 tensor_memory;

  // Called by all threads, after any other barrier's init. Returns the base of the block's tensor memory,
  // except to the loader, which does not wait for it. Global memory may be used from then on.
  __forceinline__ u32 start(const BlockScaledParams& p, const LaunchState& launch, u32 warp) {
    if (warp == 1 && elect_one()) {
#pragma unroll
      for (u32 i = 0; i < STAGES; ++i) {
        stages.full[i].init(1);
        stages.empty[i].init(kReaders);
      }
      fence_barrier_init();
    }
    if (warp == 2) scale_sets.init(1, 1);
    if (warp == 3) accumulators.init(1, 32 * kEpilogueWarps);
    if (warp == kMultiplier && elect_one()) {
      prefetch_tensor_map(p.weights.values);
      prefetch_tensor_map(p.tokens.values);
    }
    __syncwarp();
    sync_cluster();
    join_stream_order(launch);
    if (warp == kLoader) return 0;
    // Not before: a predecessor that shares the SM may still be waiting for its own columns.
    if (warp == 0) tcgen05::allocate(tensor_memory, kTensorColumns);
    tcgen05::fence_before_sync();
    sync_threads(1, kLoader * 32);
    tcgen05::fence_after_sync();
    return from_lane(tensor_memory, 0);
  }

  // Called by all threads. No block leaves while another may still signal its barriers.
  __forceinline__ void finish(u32 warp, u32 base) {
    __syncwarp();
    tcgen05::fence_before_sync();
    sync_cluster();
    tcgen05::fence_after_sync();
    if (warp == 0) tcgen05::deallocate(base, kTensorColumns);
  }

  // The MMA warp.
  struct Multiplier {
    const Sizes& sizes;
    StageCursor<Stage> stage;
    Cursor<ScaleSets> set;
    Cursor<Accumulators> accumulator;
    u32 base;

    // Fills the next accumulator, which starts at `column`, with the sums over a range of K.
    __forceinline__ void multiply(u32 column, u32 first_k, u32 end_k) {
      accumulator.wait_empty();
#pragma unroll 1
      for (u32 k = first_k; k < end_k; k += kStageK, stage.advance(), set.advance()) {
        set.wait_empty();
        stage.wait_full();
        if (sizes.k - k < kStageK) clear_padding(sizes.k - k);
        tcgen05::fence_after_sync();
        if (sizes.k - k >= kStageK) {
          issue(base + column, kStageK, k > first_k);
        } else {
          issue(base + column, sizes.k - k, k > first_k);
        }
        tcgen05::commit(set.slot().empty);
        if constexpr (kReaders == 1) {
          tcgen05::commit(stage.empty());
        } else {
          tcgen05::commit_to_cluster<kReaders>(stage.empty());
        }
      }
      tcgen05::commit(accumulator.full());
      accumulator.advance();
    }

   private:
    // The values past K are zeros, but their scales may be NaN.
    __forceinline__ void clear_padding(u32 length) const {
      const u32 kept = (1U << length % kRunK / fp4_block(MX) * 8) - 1;
#pragma unroll
      for (u32 panel = 0; panel < Stage::kPanels; ++panel) {
        uint4& line = stage->scales[panel][length / kRunK].lines[lane_index()];
        line = {line.x & kept, line.y & kept, line.z & kept, line.w & kept};
      }
      fence_shared_for_tma();
      __syncwarp();
    }

    __forceinline__ void issue(u32 sums, u32 length, bool accumulate) const {
      const u32 first_scales = base + kFirstScaleColumn + set.index() * Stage::kScaleColumns;
      const u64 runs = tcgen05::scales_descriptor(shared_address(stage->scales));
      const u64 left = tcgen05::tile_descriptor(shared_address(stage->left));
      const u64 right = tcgen05::tile_descriptor(shared_address(stage->right));
#pragma unroll
      for (u32 k = 0; k < kStageK; k += tcgen05::kFp4MmaK) {
        if (k >= length) break;
        const u32 run = k / kRunK;
        const u32 byte = k % kRunK / fp4_block(MX);
        const u32 left_scales = first_scales + run * Stage::kRunColumns;
        const u32 right_scales = left_scales + tcgen05::kScaleColumns;
        if (byte == 0) {
#pragma unroll
          for (u32 panel = 0; panel < Stage::kPanels; ++panel) {
            tcgen05::copy_scales(left_scales + panel * tcgen05::kScaleColumns,
                                 runs + (panel * kStageRuns + run) * sizeof(Run) / 16);
          }
        }
        const u32 instruction = tcgen05::fp4_instruction(tcgen05::kLanes, stage.right_rows, MX, byte, byte);
        tcgen05::multiply_fp4<MX>(sums, left + k / 32, right + k / 32, instruction, left_scales, right_scales,
                                  accumulate || k > 0);
      }
    }
  };
};

}  // namespace ingot::kernels::mm_fp4
