#include "runtime/ops/mm_fp4/blackwell.h"

#include <algorithm>

#include "kernels/mm_fp4/sm100_params.h"
#include "runtime/driver/tensor_map.h"

namespace ingot::ops::mm_fp4 {
namespace {

using kernels::mm_fp4::kPanelRows;
using kernels::mm_fp4::kStageK;
using kernels::mm_fp4::kWidestNarrowTile;

// Of swap-AB's work among teams of blocks.
struct Division {
  u32 weight_rows = 0;
  u32 split_bits = 0;
  u32 teams = 0;
  u64 cost = UINT64_MAX;  // the rows of a stage that the busiest block loads
};

// The narrowest tiles that need no more waves than whole panels do.
Division divide(const kernels::mm_fp4::Sizes& sizes, u32 token_rows, u32 teams, u32 split_bits,
                u32 exchange) {
  // A narrow tile also loads a second panel's scales, which are as large as this many rows.
  constexpr u32 kScaleRows = kPanelRows - kWidestNarrowTile;
  const u32 down = ceil_div(sizes.m, token_rows);
  const u64 waves = ceil_div(u64{down} * ceil_div(sizes.n, kPanelRows), u64{teams});
  const auto across = static_cast<u32>(waves * teams / down);
  const u32 narrowest = std::max(ceil_div(sizes.n, 4 * across) * 4, kScaleRows);
  const u32 width = narrowest > kWidestNarrowTile ? kPanelRows : narrowest;
  const u64 rows = std::min(width + kScaleRows, kPanelRows) + token_rows;
  const u32 adding = split_bits > 0 ? ceil_div(token_rows, 32U) * exchange : 0;
  return {width, split_bits, std::min(teams, down * ceil_div(sizes.n, width)),
          waves * (ceil_div(sizes.k, kStageK << split_bits) * rows + adding)};
}

}  // namespace

BlockScaled::BlockScaled(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
                         const Launch& launch)
    : call_(call), sizes_(problem.sizes), token_rows_(params.tile_m) {
  const auto cluster = static_cast<u32>(call_.build.cluster);
  if (params.design == LaunchParams::Design::block_scaled) {
    const std::int64_t tiles =
        std::int64_t{ceil_div(sizes_.m, cluster * params.tile_m)} * ceil_div(sizes_.n, params.tile_n);
    call_.grid = {call.device->persistent_blocks(call_.build,
                                                 std::min(tiles, call.kernel->resident_clusters()), launch)};
    return;
  }
  token_rows_ = std::min(ceil_div(sizes_.m, 16U) * 16, params.tile_m);
  call_.build.cluster = 1;
  const u32 sms = call.device->persistent_blocks(call_.build, INT32_MAX, launch);
  Division best;
  // A team is a cluster, and smaller clusters reach more of the SMs.
  for (u32 bits = 0; 1U << bits <= std::min({cluster, sms, ceil_div(sizes_.k, kStageK)}); ++bits) {
    call_.build.cluster = 1 << bits;
    const u32 blocks = call.device->persistent_blocks(
        call_.build, call.kernel->resident_clusters(call_.build.cluster), launch);
    const Division each = divide(sizes_, token_rows_, blocks >> bits, bits, params.cluster_exchange);
    if (each.cost < best.cost) best = each;
  }
  weight_rows_ = best.weight_rows;
  split_bits_ = best.split_bits;
  call_.build.cluster = 1 << split_bits_;
  call_.grid = {best.teams << split_bits_};
}

void BlockScaled::launch(const Operands& operands, const Launch& launch) const {
  const auto describe = [&](const Operand& given, u32 rows, u32 box_rows,
                            kernels::mm_fp4::ScaledOperand& to) {
    encode_tensor_map(call_.device->driver(),
                      {.base = given.data,
                       .sizes = {sizes_.k / 2, rows, 1},
                       .stride_bytes = {given.row_bytes},
                       .box = {kStageK / 2, box_rows, 1}},
                      to.values);
    to.scales = given.scales;
  };
  kernels::mm_fp4::BlockScaledParams p{};
  describe(operands.a, sizes_.m, token_rows_, p.tokens);
  describe(operands.b, sizes_.n, weight_rows_, p.weights);
  p.d = operands.d;
  p.sizes = sizes_;
  p.token_rows = token_rows_;
  p.weight_rows = weight_rows_;
  p.split_bits = split_bits_;
  call_.kernel->launch_as(call_.build, call_.grid, &p, launch);
}

}  // namespace ingot::ops::mm_fp4
