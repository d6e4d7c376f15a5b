// Grouped FP8 GEMM on Blackwell with FP32 scales.
#pragma once

#include "kernels/gemm/sm100/fp8_promoting.cuh"
#include "kernels/grouped_fp8_gemm/sm100_config.cuh"

namespace ingot::kernels::grouped_fp8_gemm {

#if INGOT_CLUSTER == 2
using Schedule = gemm::ByRuns;
#else
using Schedule = gemm::BySpans<0>;
#endif

template <u32 kStages>
using Mainloop = gemm::sm100::Promoting<BlackwellConfig<kStages, Schedule>>;

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  run_kernel<Mainloop<most_stages<Mainloop>()>>(p, launch);
}

}  // namespace ingot::kernels::grouped_fp8_gemm
