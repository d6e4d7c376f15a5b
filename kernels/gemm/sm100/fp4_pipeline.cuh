// Blackwell's warp-specialised FP4 pipeline. The first four warps drain TMEM, a quarter of its lanes each.
//
//   TMA producer --stages--> MMA warp --accumulators--> epilogue warps
//
// The MMA's left operand gives the lanes of an accumulator, and its right operand the columns.
//
// Config: Params, Rows, Format, Epilogue, kTileM, kTileN, kCluster, and kStages, the most that there can be.
// Params: tokens, weights, d, sizes.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/tensor_memory.cuh"
#include "kernels/gemm/epilogues/alpha.cuh"
#include "kernels/gemm/weights/fp4_blocks.cuh"

namespace ingot::kernels::gemm::sm100 {

constexpr u32 kStageRowBytes = kStageK / 2;
constexpr u32 kLoadColumns = 32;  // of one load from TMEM

// The right operand comes last, so that a stage can end with the last row in use.
template <class Format, u32 kRightPanels>
struct Fp4Stage {
  static constexpr u32 kPanels = 1 + kRightPanels;
  static constexpr u32 kRunColumns = kPanels * tcgen05::kScaleColumns;
  static constexpr u32 kScaleColumns = Format::kStageRuns * kRunColumns;

  u8 left[kPanelRows][kStageRowBytes];
  Run scales[kPanels][Format::kStageRuns];  // the left operand's first
  u8 right[kRightPanels * kPanelRows][kStageRowBytes];

  static constexpr u32 bytes(u32 right_rows) {
    return sizeof(Fp4Stage) - sizeof(right) + right_rows * kStageRowBytes;
  }
};

// The stages' barriers lie apart from their data, which leaves no gaps between swizzled tiles.
template <u32 kStages>
struct StageBarriers {
  Mbarrier full[kStages];
  Mbarrier empty[kStages];
};

// As a Cursor, for stages whose size and number may depend on the call.
template <class Stage, u32 kStages>
struct StageCursor {
  u8* room;
  StageBarriers<kStages>& barriers;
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

// kReaders blocks read what a block's TMA producer fetches. The last columns of tensor memory hold kScaleSets
// stages' scales. A set is freed only by the MMAs that read it, since a copy is not ordered after earlier
// MMAs.
template <class C, u32 kRightPanels, u32 kReaders, u32 kScaleSets, u32 kAccumulators>
struct Fp4Pipeline {
  using Params = typename C::Params;
  using Format = typename C::Format;
  using Stage = Fp4Stage<Format, kRightPanels>;
  using Position = StageCursor<Stage, C::kStages>;
  using Accumulators = Ring<InTensorMemory, kAccumulators>;
  using ScaleSets = Ring<InTensorMemory, kScaleSets>;
  static constexpr u32 kFirstScaleColumn = kTensorColumns - kScaleSets * Stage::kScaleColumns;

  static constexpr u32 kEpilogueWarps = 4;
  enum Role : u32 { kMmaIssuer = kEpilogueWarps, kTmaProducer, kWarps };
  static constexpr u32 kRunK = Format::kRunK;
  static_assert(kPanelRows == tcgen05::kLanes);

  StageBarriers<C::kStages> stages;
  ScaleSets scale_sets;
  Accumulators accumulators;
  u32 tensor_memory;

  // Called by all threads, after any other barrier's init and before the PDL wait.
  __forceinline__ void init(const Params& p, u32 warp) {
    if (warp == 1 && elect_one()) {
#pragma unroll
      for (u32 i = 0; i < C::kStages; ++i) {
        stages.full[i].init(1);
        stages.empty[i].init(kReaders);
      }
      fence_barrier_init();
    }
    if (warp == 2) scale_sets.init(1, 1);
    if (warp == 3) accumulators.init(1, 32 * kEpilogueWarps);
    if (warp == kMmaIssuer && elect_one()) {
      prefetch_tensor_map(p.weights.values);
      prefetch_tensor_map(p.tokens.values);
    }
    __syncwarp();
    sync_cluster();
  }

  // Called by all threads, after the PDL wait: a predecessor that shares the SM may still be waiting for its
  // own columns. Returns the base of the block's TMEM, except to the TMA producer, which needs none.
  __forceinline__ u32 allocate(u32 warp) {
    if (warp == kTmaProducer) return 0;
    if (warp == 0) tcgen05::allocate(tensor_memory, kTensorColumns);
    tcgen05::fence_before_sync();
    sync_threads(1, kTmaProducer * 32);
    tcgen05::fence_after_sync();
    return from_lane(tensor_memory, 0);
  }

  // Called by all threads. No block leaves while another may still signal its barriers.
  static __forceinline__ void deallocate(u32 warp, u32 base) {
    __syncwarp();
    tcgen05::fence_before_sync();
    sync_cluster();
    tcgen05::fence_after_sync();
    if (warp == 0) tcgen05::deallocate(base, kTensorColumns);
  }

  // The MMA warp.
  struct Multiplier {
    const Sizes& sizes;
    Position stage;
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
      const u32 kept = (1U << length % kRunK / Format::kBlock * 8) - 1;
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
        const u32 byte = k % kRunK / Format::kBlock;
        const u32 left_scales = first_scales + run * Stage::kRunColumns;
        const u32 right_scales = left_scales + tcgen05::kScaleColumns;
        if (byte == 0) {
#pragma unroll
          for (u32 panel = 0; panel < Stage::kPanels; ++panel) {
            tcgen05::copy_scales(left_scales + panel * tcgen05::kScaleColumns,
                                 runs + (panel * Format::kStageRuns + run) * sizeof(Run) / 16);
          }
        }
        const u32 instruction =
            tcgen05::fp4_instruction(tcgen05::kLanes, stage.right_rows, Format::kMx, byte, byte);
        tcgen05::multiply_fp4<Format::kMx>(sums, left + k / 32, right + k / 32, instruction, left_scales,
                                           right_scales, accumulate || k > 0);
      }
    }
  };
};

}  // namespace ingot::kernels::gemm::sm100
