// Blackwell's warp-specialised FP4 pipeline. The first four warps drain TMEM, a quarter of its lanes each.
//
//   TMA producer --stages--> MMA warp --accumulators--> epilogue warps
//
// The MMA's left operand gives the lanes of an accumulator, and its right operand the columns. In a pair of
// blocks (kGroup is 2), each has its own left operand and half of the right, but all of the right's scales.
//
// Config: Params, Rows, Format, Epilogue, kTileM, kTileN, kCluster, kSharedBytes, and kStages, the most that
// there can be. Params: tokens, weights, d, sizes.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/tensor_memory.cuh"
#include "kernels/gemm/epilogues/alpha.cuh"
#include "kernels/gemm/weights/fp4_blocks.cuh"

namespace ingot::kernels::gemm::sm100 {

constexpr u32 kStageRowBytes = kStageK / 2;
constexpr u32 kLoadColumns = 32;  // of one load from TMEM

// The right operand comes last, so that a stage can end with the last row in use.
template <class Format, u32 kGroup>
struct Fp4Stage {
  static constexpr u32 kPanels = 1 + kGroup;
  static constexpr u32 kScaleColumns = Format::kStageRuns * kPanels * tcgen05::kScaleColumns;

  u8 left[kPanelRows][kStageRowBytes];
  Run scales[kPanels][Format::kStageRuns];  // the left operand's first
  u8 right[kPanelRows][kStageRowBytes];

  static constexpr u32 bytes(u32 right_rows) {
    return sizeof(Fp4Stage) - sizeof(right) + right_rows * kStageRowBytes;
  }

  // A narrow left operand may start anywhere in a panel. The next panel's scales then lie in its unused rows.
  __forceinline__ Run* next_scales() {
    static_assert(sizeof(scales[0]) <= (kPanelRows - kWidestNarrowTile) * kStageRowBytes);
    return reinterpret_cast<Run*>(left[kWidestNarrowTile]);
  }

  // A whole warp moves the left operand's scales up, so that those of row `skew` come first.
  __forceinline__ void shift_scales(u32 skew) {
#pragma unroll
    for (u32 run = 0; run < Format::kStageRuns; ++run) {
      const auto word = [&](u32 quarter) {
        const u32 row = skew + quarter * 32 + lane_index();
        const Run* const panel = row < kPanelRows ? scales[0] : next_scales();
        return reinterpret_cast<const u32*>(panel + run)[tcgen05::scale_word_index(row % kPanelRows)];
      };
      const uint4 line = {word(0), word(1), word(2), word(3)};
      __syncwarp();
      scales[0][run].lines[lane_index()] = line;
    }
  }

  // By a whole warp. The values past `length` are zeros, but their scales may be NaN.
  __forceinline__ void clear_padding(u32 length) {
    const u32 kept = (1U << length % Format::kRunK / Format::kBlock * 8) - 1;
#pragma unroll
    for (u32 panel = 0; panel < kPanels; ++panel) {
      uint4& line = scales[panel][length / Format::kRunK].lines[lane_index()];
      line = {line.x & kept, line.y & kept, line.z & kept, line.w & kept};
    }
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

  // Until the MMAs of the stage `back` before this one have finished. That is at most `count`.
  __forceinline__ void wait_used(u32 back) const {
    const bool wraps = index < back;
    barriers.empty[index - back + (wraps ? count : 0)].wait(parity ^ u32{wraps});
  }

  // Values outside an operand arrive as zeros, and count.
  __forceinline__ void expect(u32 left_rows, u32 runs) const {
    full().arrive_expecting((left_rows + right_rows) * kStageRowBytes + runs * sizeof(Run));
  }

  __forceinline__ void advance() {
    if (++index == count) {
      index = 0;
      parity ^= 1;
    }
  }
};

// The last columns of tensor memory hold kScaleSets stages' scales. A set is freed only by the MMAs that read
// it, since a copy is not ordered after earlier MMAs.
template <class C, u32 kGroup, u32 kScaleSets, u32 kAccumulators>
struct Fp4Pipeline {
  using Params = typename C::Params;
  using Format = typename C::Format;
  using Stage = Fp4Stage<Format, kGroup>;
  using Position = StageCursor<Stage, C::kStages>;
  using Accumulators = Ring<InTensorMemory, kAccumulators>;
  static constexpr u32 kFirstScaleColumn = tcgen05::kMostColumns - kScaleSets * Stage::kScaleColumns;

  static constexpr u32 kEpilogueWarps = 4;
  enum Role : u32 { kMmaIssuer = kEpilogueWarps, kTmaProducer, kWarps };
  static constexpr u32 kRunK = Format::kRunK;
  static_assert(kPanelRows == tcgen05::kLanes);

  StageBarriers<C::kStages> stages;
  Accumulators accumulators;
  u32 tensor_memory;

  static __forceinline__ bool is_leader() { return blockIdx.x % kGroup == 0; }

  // Called by all threads, after any other barrier's init and before the PDL wait.
  __forceinline__ void init(const Params& p, u32 warp) {
    if (warp == 1 && elect_one()) {
#pragma unroll
      for (u32 i = 0; i < C::kStages; ++i) {
        stages.full[i].init(is_leader() ? kGroup : 1);
        stages.empty[i].init(1);
      }
      fence_barrier_init();
    }
    if (warp == 2) accumulators.init(1, kGroup * kEpilogueWarps);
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
    if (warp == 0) tcgen05::allocate<kGroup>(tensor_memory, tcgen05::kMostColumns);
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
    if (warp == 0) tcgen05::deallocate<kGroup>(base, tcgen05::kMostColumns);
  }

  // The MMA warp. In a pair the leader's issues for both, and the other tells it of each stage that is ready.
  struct Multiplier {
    const Sizes& sizes;
    Position stage;
    Cursor<Accumulators> accumulator;
    u32 base;
    u32 set = 0;

    // Fills the next accumulator, which starts at `column`, with the sums over a range of K. The left operand
    // starts at row `skew` of its panel.
    __forceinline__ void multiply(u32 column, u32 first_k, u32 end_k, u32 skew = 0) {
      if (is_leader()) accumulator.wait_empty();
#pragma unroll 1
      for (u32 k = first_k; k < end_k; k += kStageK, stage.advance()) {
        const u32 length = sizes.k - k;
        await_stage(length, skew);
        if (!is_leader()) {
          if (elect_one()) stage.full().release_to_block(0);
          continue;
        }
        stage.wait_used(kScaleSets);
        tcgen05::fence_after_sync();
        if (length >= kStageK) {
          issue<tcgen05::kLongestFp4MmaK<kGroup>>(base + column, kStageK, k > first_k);
        } else {
          // A longer MMA could reach scales that were never loaded.
          issue<tcgen05::kFp4MmaK>(base + column, length, k > first_k);
        }
        tcgen05::commit<kGroup>(stage.empty());
        set = (set + 1) % kScaleSets;
      }
      if (is_leader()) tcgen05::commit<kGroup>(accumulator.full());
      accumulator.advance();
    }

   private:
    __forceinline__ void await_stage(u32 length, u32 skew) const {
      if constexpr (kGroup == 1) {
        stage.wait_full();
      } else {
        stage.full().acquire_from_cluster(stage.parity);
      }
      if (skew == 0 && length >= kStageK) return;
      if (skew != 0) stage->shift_scales(skew);
      if (length < kStageK) stage->clear_padding(length);
      fence_shared_for_tma();
      __syncwarp();
    }

    // An operand's runs follow each other in tensor memory, since a long MMA reads on from one into the next.
    __forceinline__ u32 left_scales(u32 run) const {
      return base + kFirstScaleColumn + set * Stage::kScaleColumns + run * tcgen05::kScaleColumns;
    }
    __forceinline__ u32 right_scales(u32 run) const { return left_scales(Format::kStageRuns + run * kGroup); }

    __forceinline__ void copy_run(u32 run) const {
      const u64 runs = tcgen05::scales_descriptor(shared_address(stage->scales));
#pragma unroll
      for (u32 panel = 0; panel < Stage::kPanels; ++panel) {
        tcgen05::copy_scales<kGroup>(
            panel == 0 ? left_scales(run) : right_scales(run) + (panel - 1) * tcgen05::kScaleColumns,
            runs + (panel * Format::kStageRuns + run) * sizeof(Run) / 16);
      }
    }

    // In MMAs of kLongest values, and a shorter one if those do not fill the stage.
    template <u32 kLongest>
    __forceinline__ void issue(u32 sums, u32 length, bool accumulate) const {
#pragma unroll
      for (u32 k = 0; k < kStageK; k += kLongest) {
        if (k >= length) break;
        const u32 step = k + kLongest <= kStageK ? kLongest : kStageK - k;
#pragma unroll
        for (u32 run = ceil_div(k, kRunK); run * kRunK < k + step; ++run) copy_run(run);
        const auto tile = [&](const void* rows) {
          const u32 address = shared_address(rows);
          return (step == 96 ? tcgen05::tile_descriptor_48(address) : tcgen05::tile_descriptor(address)) +
                 k / 32;
        };
        const u32 byte = k % kRunK / Format::kBlock;
        const u32 instruction = tcgen05::fp4_instruction(kGroup * tcgen05::kLanes, kGroup * stage.right_rows,
                                                         Format::kMx, byte, byte, step);
        tcgen05::multiply_fp4<Format::kMx, kGroup>(sums, tile(stage->left), tile(stage->right), instruction,
                                                   left_scales(k / kRunK), right_scales(k / kRunK),
                                                   accumulate || k > 0);
      }
    }
  };
};

}  // namespace ingot::kernels::gemm::sm100
