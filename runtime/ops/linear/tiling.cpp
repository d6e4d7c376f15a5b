#include "runtime/ops/linear/tiling.h"

#include <algorithm>
#include <cmath>

namespace ingot::ops::linear {

Tiling choose_tiling(const Layer& layer, u32 slabs, u32 most_width, const Kernel& kernel, std::int64_t sms,
                     const Costs& costs) {
  using kernels::linear::kPackedColumns, kernels::linear::kScaleColumns;
  enum : std::size_t { kSlab, kMultiply, kLoad, kStore, kSplit };
  const auto& of = costs.values;
  Tiling best{};
  double least = INFINITY;
  const auto consider = [&](u32 rows, u32 columns) {
    // Packed weights are the MMA's first operand. Otherwise two warpgroups share the rows, or else the
    // columns.
    const u32 width = layer.packed() ? rows : rows > 64 ? columns : columns / 2;
    if (width < 32 || width > most_width) return;
    const std::int64_t tiles =
        ceil_div<std::int64_t>(layer.m, rows) * ceil_div<std::int64_t>(layer.n, columns);
    const auto waves = static_cast<double>(ceil_div(tiles, sms));
    const double loading =
        static_cast<double>(tiles * slabs) / static_cast<double>(sms) * (rows + columns) / 128 * of[kLoad];
    const double slab = of[kSlab] + std::max(rows, 64U) * columns / 4096.0 * of[kMultiply];
    // A batch's size must not decide an invariant sum.
    const std::int64_t most =
        layer.batch_invariant ? 1 : std::min<std::int64_t>({sms / tiles, slabs, kernel.build().cluster});
    // The costs are fitted to these sizes of cluster.
    for (const int splits : {1, 2, 3, 4, 6, 8}) {
      if (splits > 1 && (splits > most || kernel.resident_clusters(splits) < tiles)) continue;
      const double cost =
          waves * (ceil_div(slabs, static_cast<u32>(splits)) * slab + rows * columns / 4096.0 * of[kStore]) +
          loading + (splits - 1) * of[kSplit];
      if (cost >= least) continue;
      least = cost;
      best = {rows, columns, width, splits, tiles};
    }
  };
  for (const u32 rows : {16U, 32U, 64U, 128U}) {
    consider(rows, layer.packed() ? kPackedColumns : kScaleColumns);
    if (!layer.packed()) consider(rows, kScaleColumns / 2);
  }
  return best;
}

}  // namespace ingot::ops::linear
