#include "runtime/ops/grouped_fp8_gemm/split_k.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/ops/grouped_fp8_gemm/operator.h"

namespace ingot::ops::grouped_fp8_gemm {

SplitPlan plan_split(const RoutedCall& call, const FeatureValues& values, const Costs& costs, int tile_m,
                     const Launch& launch) {
  using std::int64_t;
  constexpr int64_t kWidest = kernels::grouped_fp8_gemm::kScaleBlock;
  const int64_t least_block = costs.values[0];
  const int64_t exchange = costs.values[1];
  const int64_t busy_percent = costs.values[2];
  const int64_t busy_bytes = costs.values[3];

  const auto n = static_cast<int64_t>(values[kN]);
  const int64_t k_blocks = ceil_div(static_cast<int64_t>(values[kK]), kWidest);
  const bool gated = values[kEpilogue] == static_cast<int>(Epilogue::swiglu);
  const auto rows = std::max<int64_t>(std::llround(std::ceil(values[kRowsPerGroup])), 1);
  const int64_t tokens = std::min<int64_t>(rows, tile_m);
  const int64_t down = std::max<int64_t>(std::llround(std::min(values[kValidRows], values[kGroups])), 1) *
                       ceil_div<int64_t>(rows, tile_m);

  SplitPlan best{};
  std::pair least{INT64_MAX, INT64_MAX};
  const int64_t sms = call.device->persistent_blocks({}, INT32_MAX, launch);
  // Fewer SMs than this cannot read large weights at the rate of memory.
  const int64_t wanted =
      down * n * k_blocks * kWidest > busy_bytes ? ceil_div<int64_t>(sms * busy_percent, 100) : 0;
  const auto most = std::min<int64_t>({call.kernel->build().cluster, k_blocks, sms});
  for (int splits = 1; splits <= most; ++splits) {
    const int64_t clusters = std::clamp<int64_t>(call.kernel->resident_clusters(splits), 1, sms / splits);
    const int64_t waves = ceil_div(down * ceil_div(n, gated ? 2 * kWidest : kWidest), clusters);
    // The narrowest tiles that need no more waves. A gated tile must cover all that share an output scale.
    const int64_t width = gated ? kWidest : ceil_div(n, waves * clusters / down * 8) * 8;
    // The tokens come from L2, at about twice the rate.
    const int64_t of_block = std::max(width + tokens / 2, least_block);
    const int64_t cost = waves * (ceil_div<int64_t>(k_blocks, splits) * of_block +
                                  (splits > 1 ? exchange * ceil_div<int64_t>(tokens, 32) : 0));
    const int64_t busy = std::min(down * ceil_div(n, gated ? 2 * kWidest : width), clusters) * splits;
    const std::pair rank{std::max<int64_t>(wanted - busy, 0), cost};
    if (rank >= least) continue;
    least = rank;
    best = {splits, static_cast<std::uint32_t>(width)};
  }
  return best;
}

}  // namespace ingot::ops::grouped_fp8_gemm
