// FP4 operands as Blackwell's tensor cores take them. Scales come in runs: four for each of a panel's 128
// rows, which the 128x4 layout keeps just as tcgen05.cp wants them.
#pragma once

#include "kernels/common/mbarrier.cuh"
#include "kernels/gemm/fp4_operands.h"

namespace ingot::kernels::gemm {

struct Run {
  uint4 lines[32];
};

template <bool kIsMx>
struct Fp4Blocks {
  static constexpr bool kMx = kIsMx;
  static constexpr u32 kBlock = fp4_block(kMx);
  static constexpr u32 kRunK = 4 * kBlock;
  static constexpr u32 kStageRuns = kStageK / kRunK;

  // Of the stage that starts at `k`.
  static __forceinline__ u32 runs_in_stage(const Sizes& sizes, u32 k) {
    return min(ceil_div(sizes.k - k, kRunK), kStageRuns);
  }

  // Rows past the end are never stored, so a panel that does not exist may have the scales of the last.
  static __forceinline__ const Run* runs_of(const ScaledOperand& operand, const Sizes& sizes, u32 rows,
                                            u32 first_row) {
    const u32 panel = min(first_row, rows - 1) / kPanelRows;
    return reinterpret_cast<const Run*>(operand.scales) + u64{panel} * ceil_div(sizes.k, kRunK);
  }
};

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

}  // namespace ingot::kernels::gemm
