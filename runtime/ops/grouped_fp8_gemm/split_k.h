// How Blackwell's split-K programs spread few tiles over all SMs.
#pragma once

#include "runtime/engine/call_plan.h"

namespace ingot::ops::grouped_fp8_gemm {

struct SplitPlan {
  int splits;  // the blocks of a cluster
  std::uint32_t tile_n;
};

// Among the plans that keep enough SMs busy, the one that gives the busiest block the least to load. It is
// made for the rows that the completed features expect.
SplitPlan plan_split(const RoutedCall& call, const FeatureValues& values, int tile_m, const Launch& launch);

}  // namespace ingot::ops::grouped_fp8_gemm
