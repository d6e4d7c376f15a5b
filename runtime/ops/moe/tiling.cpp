#include "runtime/ops/moe/tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ingot::ops::moe_experts {
namespace {

using namespace kernels::moe_experts;

// Of a stage. Several must fit, and each should outweigh the cost of its barriers.
constexpr u32 kStageWeightBytes = 37 << 10;
constexpr u32 kStageTokenBytes = 16 << 10;
// A block takes about as long to fetch an item's rows as to read half of this.
constexpr u32 kLeastItemBytes = 48 << 10;
// With so many items for each SM, the last ones leave little idle.
constexpr double kWaves = 3;
// A larger matrix would leave L2 between two tiles of rows, so several go through it together. For smaller
// ones that is slower.
constexpr u64 kMatrixBytesInL2 = 16 << 20;
constexpr u32 kTilesTogether = 8;
// A batch-invariant call sums as a batch of this size would.
constexpr double kInvariantTokens = 16;

ExpertsParams with_layouts(const MoeBlockArgs& args) {
  ExpertsParams p{};
  for (const auto& [packed, index] : {std::pair(&args.routed, kGateUp), {&args.shared, kSharedGateUp}}) {
    if (packed->experts == 0) continue;
    const ExpertLayout layout(*packed);
    p.products[index].layout = layout.gate_up;
    p.products[index + kSharedDown].layout = layout.down;
  }
  return p;
}

// Narrows the tiles, and so splits K among more warps, until there are items enough.
void cut(Product& product, double row_tiles, double rows_per_tile, const Machine& machine) {
  const PackedLayout& layout = product.layout;
  const bool wgmma = machine.program[kWgmma] != 0;
  const u32 stage_chunks = std::bit_floor(kStageWeightBytes / layout.chunk_bytes);
  const u32 warps = std::min(static_cast<u32>(machine.program[kWarps]), stage_chunks);
  const u32 warp_chunks = std::min(stage_chunks / warps, 2U);
  // A longer stage has room for fewer rows, and a tile should hold well over the average.
  const u32 unsplit_rows = kStageTokenBytes / kSlabBytes / warp_chunks;
  const auto with_room = static_cast<u32>(unsplit_rows / (2 * rows_per_tile));
  const u32 most_splits = wgmma ? 1 : std::min({warps, layout.chunks, with_room});
  product.splits = 1;
  for (; product.splits * 2 <= most_splits; product.splits *= 2) {
    const u32 panels = warps / product.splits;
    const double waves = row_tiles * ceil_div(layout.panels, panels) / machine.sms;
    const bool worth_halving = u64{panels} * layout.panel_bytes() >= u64{2} * kLeastItemBytes;
    if (panels <= layout.panels && waves >= (worth_halving ? kWaves : 0.6)) break;
  }
  product.tiles_together = layout.bytes() > kMatrixBytesInL2 ? kTilesTogether : 1;
  product.tile_panels = warps / product.splits;
  product.column_tiles = ceil_div(layout.panels, product.tile_panels);
  product.warp_chunks = std::min(warp_chunks, ceil_div(layout.chunks, product.splits));
  product.stage_slabs = ceil_div(product.stage_chunks(), machine.program[kQuantized] != 0 ? 2U : 1U);
}

}  // namespace

ExpertsParams tile_products(const MoeBlockArgs& args, double valid_rows, const Machine& machine) {
  const bool wgmma = machine.program[kWgmma] != 0;
  const auto most_rows = static_cast<u32>(machine.program[kTileM]);
  const auto experts = static_cast<double>(args.routed.experts);
  if (args.batch_invariant) valid_rows = kInvariantTokens * static_cast<double>(args.top_k);
  const double active_experts = experts * -std::expm1(-valid_rows / experts);
  const double row_tiles = std::max({active_experts, valid_rows / most_rows, 1.0});
  ExpertsParams p = with_layouts(args);
  u32 longest_stage = 1;
  // A shared expert's items run beside the routed ones, so they need be no smaller.
  for (Product& product : p.products) {
    if (product.layout.panels == 0) continue;
    cut(product, row_tiles, std::max(valid_rows / row_tiles, 1.0), machine);
    longest_stage = std::max(longest_stage, product.stage_chunks());
  }

  // An expert that has more rows than a tile is decoded again for each tile.
  const u32 room = std::clamp(kStageTokenBytes / kSlabBytes / longest_stage / 8 * 8, 8U, most_rows);
  p.tokens = static_cast<u32>(args.tokens);
  p.schedule.tile_rows = wgmma ? most_rows : std::min(room, p.tokens);
  p.schedule.shared_tiles = args.shared.experts != 0 ? ceil_div(p.tokens, p.schedule.tile_rows) : 0;
  for (const Product& product : p.products) {
    const u32 bytes =
        product.stage_slabs * p.schedule.tile_rows * kSlabBytes + product.tile_panels * product.pitch();
    p.stage_bytes = std::max(p.stage_bytes, ceil_div(bytes, 1024U) * 1024);
  }
  const u32 reserved = reserved_bytes(!wgmma, static_cast<u32>(machine.program[kWarps]));
  p.stages = std::min((machine.shared_bytes - reserved) / p.stage_bytes, kMostStages);
  return p;
}

}  // namespace ingot::ops::moe_experts
