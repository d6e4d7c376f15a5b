// Grouped FP8 GEMM on Blackwell for few tiles, with either format of scales.
//
// SPLIT_K tells the host to choose the cluster's size, up to the manifest's, and the tiles' width.
#pragma once

#include "kernels/gemm/sm100/fp8_split_k.cuh"
#include "kernels/grouped_fp8_gemm/sm100_config.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

template <u32 kStageCount>
struct Config : BlackwellConfig<kStageCount, gemm::BySpans<0>> {
  static constexpr u32 kCluster = kSizedAtLaunch;
};

template <u32 kStages>
using Mainloop = gemm::sm100::Fp8SplitK<Config<kStages>>;

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  run_kernel<Mainloop<most_stages<Mainloop>()>>(p, launch);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
