// How the tiled product cuts up a dense layer.
#pragma once

#include "runtime/ops/linear/layer.h"

namespace ingot::ops::linear {

// docs/routes.md has their meanings.
inline constexpr std::array kCosts = {Cost{"slab"}, Cost{"multiply"}, Cost{"load"}, Cost{"store"},
                                      Cost{"split"}};
static_assert(kCosts.size() <= kMostCosts);

struct Tiling {
  u32 rows;
  u32 columns;
  u32 width;  // as in TilesParams
  int splits;
  std::int64_t tiles;
};

// The one that costs least on `sms` SMs.
Tiling choose_tiling(const Layer& layer, u32 slabs, u32 most_width, const Kernel& kernel, std::int64_t sms,
                     const Costs& costs);

}  // namespace ingot::ops::linear
