// How Blackwell's split-K programs spread few tiles over all SMs.
#pragma once

#include "runtime/engine/call_plan.h"

namespace ingot::ops::grouped_fp8_gemm {

struct SplitPlan {
  int splits;  // the blocks of a cluster
  std::uint32_t tile_n;
};

// In the rows of one K block, loaded by one SM: the least that a block costs, and the exchange of sums for
// each 32 tokens. Then the share of the SMs that must load weights of more than that many bytes.
inline constexpr std::array kSplitCosts = {Cost{"least_block"}, Cost{"cluster_exchange"},
                                           Cost{"busy_percent", 100}, Cost{"busy_bytes", INT32_MAX}};
static_assert(kSplitCosts.size() <= kMostCosts);

// Among the plans that keep enough SMs busy, the one that gives the busiest block the least to load. It is
// made for the rows that the completed features expect.
SplitPlan plan_split(const RoutedCall& call, const FeatureValues& values, const Costs& costs, int tile_m,
                     const Launch& launch);

}  // namespace ingot::ops::grouped_fp8_gemm
