#include "runtime/ops/mm_fp4/stream_k.h"

#include <algorithm>

namespace ingot::ops::mm_fp4 {
namespace {

// How many of `most` blocks should share the last tiles; as many as those, if each is best left whole.
u32 sharers_of(u32 tiles, u32 slabs, u32 most) {
  // In the time of one slab, fitted on an H100: exchanging sums, and doing so again in a run that touches two
  // tiles, whose blocks also meet less often in L2.
  constexpr u32 kExchange = 6;
  constexpr u32 kSecondExchange = 7;
  const u32 each = most / tiles;
  const u32 evenly = each > 1 ? ceil_div(slabs, each) + kExchange : slabs;
  return ceil_div(tiles * slabs, most) + kExchange + kSecondExchange < evenly ? most : each * tiles;
}

}  // namespace

StreamKPlan::StreamKPlan(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
                         const Launch& launch, u32 busy_percent) {
  const Build& build = call.kernel->build();
  const auto cluster = static_cast<u32>(build.cluster);
  const u32 tiles = ceil_div(problem.sizes.m, params.tile_m) * ceil_div(problem.sizes.n, params.tile_n);
  const u32 slabs = ceil_div(problem.sizes.k, kernels::mm_fp4::kSlab);
  // A run must have enough slabs to fill the pipeline. Which tiles are shared depends on m, and sharing
  // changes the order of the sums.
  const u32 most_runs = problem.batch_invariant ? 1 : std::max(slabs / params.split_slabs, 1U);
  const std::int64_t useful = std::min(std::int64_t{tiles} * most_runs, call.kernel->resident_clusters());
  const u32 clusters = call.device->persistent_blocks(build, useful, launch) / cluster;
  const u32 left = tiles % clusters;
  u32 sharers = left == 0 ? 0 : sharers_of(left, slabs, std::min(clusters, left * most_runs));
  if (tiles < clusters && sharers * 100 < clusters * busy_percent) sharers = clusters;
  shared_tiles = sharers > left ? left : 0;
  sharing = {tiles - shared_tiles, shared_tiles * slabs, sharers > left ? sharers : 0};
  grid = {std::max(std::min(clusters, sharing.whole_tiles), sharing.blocks) * cluster};
}

}  // namespace ingot::ops::mm_fp4
