// What the grouped GEMM's Blackwell programs take from the manifest, beside the common parameters:
//   A_TALL_ROWS  The box of tokens for all but the shortest tiles.
//   TILE_M       A block's rows of a tile. A cluster of two has twice as many, for 2-CTA MMA.
//   STAGES       The least number. A build takes as many as fit its shared memory.
#pragma once

#include "kernels/gemm/sm100/fp8_pipeline.cuh"
#include "kernels/grouped_fp8_gemm/config.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

template <u32 kStageCount, class Schedule, bool kOtherLayouts = true>
struct BlackwellConfig : CommonConfig {
  using Rows = gemm::GroupedRows<Schedule, kOtherLayouts>;
  static constexpr u32 kTileM = TILE_M;
  static constexpr u32 kTallBoxRows = A_TALL_ROWS;
  static constexpr u32 kStages = kStageCount;
};

template <template <u32> class Mainloop, u32 kOtherBytes = 0, u32 kLeast = STAGES>
constexpr u32 most_stages() {
  if constexpr (sizeof(typename Mainloop<kLeast + 1>::Shared) + kOtherBytes <= INGOT_SHARED_BYTES) {
    return most_stages<Mainloop, kOtherBytes, kLeast + 1>();
  } else {
    return kLeast;
  }
}

// The whole kernel. All threads run `prologue(shared)` once global memory may be read.
template <class Mainloop, class Shared = typename Mainloop::Shared, class Prologue>
__forceinline__ void run_kernel(const Params& p, const LaunchState& launch, Prologue prologue) {
  static_assert(INGOT_THREADS == Shared::kWarps * 32);
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  shared.init(p, warp);
  join_stream_order(launch);
  const u32 base = shared.allocate(warp);
  prologue(shared);
  gemm::sm100::run_warp<Mainloop>(p, launch, shared, warp, base);
  Shared::deallocate(warp, base);
}

template <class Mainloop>
__forceinline__ void run_kernel(const Params& p, const LaunchState& launch) {
  run_kernel<Mainloop>(p, launch, [](auto&) {});
}

}  // namespace ingot::kernels::grouped_fp8_gemm
