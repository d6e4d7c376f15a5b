#include "runtime/ops/mm_fp4/stream_k.h"

#include <algorithm>

namespace ingot::ops::mm_fp4 {
namespace {

// How many of `most` blocks should share the last tiles; as many as those, if each is best left whole.
u32 sharers_of(u32 tiles, u32 slabs, u32 most, const LaunchParams& params) {
  const u32 each = most / tiles;
  const u32 evenly = each > 1 ? ceil_div(slabs, each) + params.exchange : slabs;
  return ceil_div(tiles * slabs, most) + params.exchange + params.second_exchange < evenly ? most
                                                                                           : each * tiles;
}

}  // namespace

StreamKPlan::StreamKPlan(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
                         const Launch& launch) {
  const Build& build = call.kernel->build();
  const auto cluster = static_cast<u32>(build.cluster);
  const u32 tiles = ceil_div(problem.sizes.m, params.tile_m) * ceil_div(problem.sizes.n, params.tile_n);
  const u32 slabs = ceil_div(problem.sizes.k, kernels::mm_fp4::kSlab);
  // Which tiles are shared depends on m, and sharing changes the order of the sums.
  const u32 most_runs = problem.batch_invariant ? 1 : std::max(slabs / params.split_slabs, 1U);
  const std::int64_t useful = std::min(std::int64_t{tiles} * most_runs, call.kernel->resident_clusters());
  const u32 clusters = call.device->persistent_blocks(build, useful, launch) / cluster;
  const u32 left = tiles % clusters;
  u32 sharers = left == 0 ? 0 : sharers_of(left, slabs, std::min(clusters, left * most_runs), params);
  if (tiles < clusters && sharers * 100 < clusters * params.busy_percent) sharers = clusters;
  shared_tiles = sharers > left ? left : 0;
  sharing = {tiles - shared_tiles, shared_tiles * slabs, sharers > left ? sharers : 0};
  grid = {std::max(std::min(clusters, sharing.whole_tiles), sharing.blocks) * cluster};
}

}  // namespace ingot::ops::mm_fp4
