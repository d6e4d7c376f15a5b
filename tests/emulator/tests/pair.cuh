// A plain GEMM on pairs of blocks (cta_group::2). Each block holds its own rows of A and D, and half of B.
// The even block issues all MMAs, and its barriers count the bytes and the releases of both.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/entry.cuh"
#include "kernels/common/tensor_memory.cuh"
#include "tests/emulator/tests/params.h"

namespace ingot::kernels::emulator_test {

constexpr u32 kPairEpilogueWarps = 4;

struct PairStage {
  u8 a[kPairRows / 2][kPairStageK];
  u8 b[kPairColumns / 2][kPairStageK];
};

struct Pair {
  using Stages = Ring<PairStage, 2, 1024>;
  using Accumulators = Ring<InTensorMemory, 1>;

  Stages stages;
  Accumulators accumulators;
  u32 base;
};

__forceinline__ void load_stages(const PairParams& p, Cursor<Pair::Stages>& stage, u32 row, u32 rank) {
  for (u32 k = 0; k < p.k; k += kPairStageK, stage.advance()) {
    stage.wait_empty();
    if (rank == 0) stage.full().arrive_expecting(2 * sizeof(PairStage));
    tma_load_for_pair(stage->a, p.a, {k, row}, stage.full());
    tma_load_for_pair(stage->b, p.b, {k, rank * kPairColumns / 2}, stage.full());
  }
}

__forceinline__ void multiply_stages(const PairParams& p, Cursor<Pair::Stages>& stage, u32 sums) {
  for (u32 k = 0; k < p.k; k += kPairStageK, stage.advance()) {
    stage.wait_full();
    tcgen05::fence_after_sync();
    for (u32 step = 0; step < kPairStageK; step += tcgen05::kMmaK) {
      tcgen05::multiply<2>(sums, tcgen05::tile_descriptor(shared_address(stage->a) + step),
                           tcgen05::tile_descriptor(shared_address(stage->b) + step),
                           tcgen05::plain_instruction(kPairRows, kPairColumns), k + step > 0);
    }
    tcgen05::commit<2>(stage.slot().empty);
  }
}

__forceinline__ void store_sums(float* row, u32 sums) {
  for (u32 column = 0; column < kPairColumns; column += 32) {
    float values[32];
    tcgen05::load(sums + column, values);
#pragma unroll
    for (u32 i = 0; i < 32; ++i) row[column + i] = values[i];
  }
}

INGOT_KERNEL(const __grid_constant__ PairParams p) {
  Pair& shared = shared_memory<Pair>();
  const u32 warp = warp_index();
  const u32 rank = blockIdx.x % 2;
  if (warp == 1) shared.stages.init(1, 1);
  if (warp == 2) shared.accumulators.init(1, 2 * 32 * kPairEpilogueWarps);
  __syncwarp();
  if (warp == 0) tcgen05::allocate<2>(shared.base, kPairColumns);
  sync_cluster();  // after set-up

  Cursor<Pair::Stages> stage{shared.stages};
  Cursor<Pair::Accumulators> accumulator{shared.accumulators};
  for (u32 tile = blockIdx.x / 2; tile < p.m / kPairRows; tile += gridDim.x / 2, accumulator.advance()) {
    const u32 row = (2 * tile + rank) * kPairRows / 2;
    if (warp < kPairEpilogueWarps) {
      await_result(accumulator);
      store_sums(p.d + u64{row + threadIdx.x} * kPairColumns, tcgen05::address_of(shared.base, warp * 32, 0));
      tcgen05::fence_before_sync();
      accumulator.slot().empty.arrive_in_block(0);
    } else if (warp == kPairEpilogueWarps) {
      if (lane_index() == 0) load_stages(p, stage, row, rank);
    } else if (rank == 0) {
      accumulator.wait_empty();
      multiply_stages(p, stage, shared.base);
      tcgen05::commit<2>(accumulator.full());
    }
  }
  __syncwarp();
  sync_cluster();  // before either block leaves
  if (warp == 0) tcgen05::deallocate<2>(shared.base, kPairColumns);
}

}  // namespace ingot::kernels::emulator_test
