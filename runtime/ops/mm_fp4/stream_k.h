// The host side of stream-K: which tiles are cut along K, and among how many clusters.
#pragma once

#include "runtime/ops/mm_fp4/problem.h"

namespace ingot::ops::mm_fp4 {

struct StreamKPlan {
  StreamKPlan(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
              const Launch& launch);

  [[nodiscard]] u64 partial_bytes(u32 sums_of_tile) const {
    return u64{sharing.blocks + shared_tiles} * sums_of_tile * sizeof(float);
  }

  Grid grid;
  kernels::mm_fp4::Sharing sharing{};
  u32 shared_tiles = 0;
};

// The counts come first in the scratch, and the partial sums follow.
constexpr u64 arrival_bytes(u32 arrivals) { return ceil_div<u64>(u64{arrivals} * 4, 256) * 256; }

}  // namespace ingot::ops::mm_fp4
