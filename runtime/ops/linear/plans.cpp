#include "runtime/ops/linear/plans.h"

#include "runtime/driver/tensor_map.h"
#include "runtime/ops/gemv.h"
#include "runtime/ops/linear/tiling.h"

namespace ingot::ops::linear {
namespace {

using namespace kernels::linear;
using kernels::gemv::kMostTokens, kernels::gemv::kRoundSteps, kernels::gemv::kRoundUnits,
    kernels::gemv::kWarps;

static_assert(static_cast<Scaling>(WeightScaling::channel) == Scaling::kChannel &&
              static_cast<Scaling>(WeightScaling::tensor) == Scaling::kTensor);

// A block's stages stop here, which leaves room on its SM for a block of the kernel before or after.
constexpr u32 kUsualBytes = 110 << 10;
// Rows that are too long for eight to fit in this are taken fewer at a time.
constexpr u32 kMostInputBytes = 128 << 10;
// Of weights, for each SM. On an H200, 32 KiB leaves memory idle, and 96 delays the tokens.
constexpr u32 kBytesInFlight = 48 << 10;

u32 sms_for(const RoutedCall& call, const Launch& launch) {
  return call.device->persistent_blocks({}, INT32_MAX, launch);
}

}  // namespace

FewRowsParams plan_few_rows(const Layer& layer, RoutedCall& call, const Launch& launch) {
  const gemv::Rows rows{layer.x, layer.m, layer.x_row_stride, layer.x_scales};
  FewRowsParams p{.product = layer.packed() ? gemv::product_of(layer.layout, layer.weight, 0, layer.k, rows)
                                            : gemv::product_of({.weights = layer.weight,
                                                                .rows = layer.n,
                                                                .columns = layer.k,
                                                                .scales = layer.weight_scales,
                                                                .scaling = layer.scaling},
                                                               layer.quantized(), rows),
                  .pool = {},
                  .norm = layer.kernel_norm(),
                  .out = layer.kernel_output(),
                  .round_units = 0,
                  .constant_weights = layer.constant_weights};
  auto& [matrix, input] = p.product;
  input.count = std::min({input.count, kMostTokens, kMostInputBytes / input.pitch});
  const u32 tiles = ceil_div(p.out.m, input.count);
  const u32 sms = sms_for(call, launch);
  // As few blocks as can end soonest.
  const u32 each = ceil_div(matrix.fragments, std::max(sms / tiles, 1U));
  call.grid.x = ceil_div(matrix.fragments, each);
  call.grid.y = std::min(tiles, sms / call.grid.x);
  p.round_units = std::min({each, kRoundUnits, kRoundSteps / matrix.steps});
  p.pool = gemv::lay_out({&p.product, 1}, kReservedBytes, input.count, p.round_units);
  gemv::add_stages(p.pool, p.round_units * matrix.steps, kUsualBytes);
  call.build.shared_bytes = static_cast<int>(gemv::end_of(p.pool));
  return p;
}

PrologueParams plan_prologue(Layer& layer, RoutedCall& call, const Launch& launch) {
  const WorkspaceMap& map = layer.map;
  const Workspace workspace{layer.workspace};
  PrologueParams p{};
  p.m = static_cast<u32>(layer.m);
  // On Hopper the FP4 GEMM loads nothing before its wait, so starting it sooner only crowds the SMs.
  p.constant_weights = layer.constant_weights && !layer.fp4;
  p.indptr = layer.quantized() ? workspace.at<std::int32_t>(map.indptr) : nullptr;
  call.grid = {1};
  if (layer.x_in_fp8) return p;

  if (map.normalised) layer.norm.norm_out = workspace.at(map.rows);
  p.norm = layer.kernel_norm();
  p.input.rows = static_cast<const u8*>(layer.x);
  p.input.stride_bytes = static_cast<u64>(layer.x_row_stride) * 2;
  p.input.columns = static_cast<u32>(layer.k);
  // A chunk for each warp, but a norm needs whole rows in a block.
  const u32 chunks = ceil_div(p.input.columns, kChunkColumns);
  p.input.count = std::max(kWarps / chunks, 1U);
  const u32 blocks = p.norm.gamma != nullptr ? ceil_div(p.m, p.input.count) : ceil_div(p.m * chunks, kWarps);
  call.grid = {call.device->persistent_blocks(call.build, blocks, launch)};
  layer.x = layer.norm.norm_out;
  if (map.quantizes) {
    layer.x = p.codes = workspace.at<u8>(map.rows);
    layer.x_scales = p.scales = workspace.at<float>(map.scales);
  }
  layer.x_row_stride = layer.k;
  // Unless they are constant, the prologue lets the product start only after its own wait.
  layer.constant_weights = true;
  return p;
}

TilesParams plan_tiles(const Layer& layer, u32 most_width, const Costs& costs, RoutedCall& call,
                       const Launch& launch) {
  TilesParams p{};
  p.out = layer.kernel_output();
  p.token_scales = layer.x_scales;
  p.weight_scales = layer.weight_scales;
  p.scaling = static_cast<Scaling>(layer.scaling);
  p.weights_are_ready = layer.constant_weights;
  const u64 element_bytes = layer.quantized() ? 1 : 2;
  const u64 row_bytes = static_cast<u64>(layer.k) * element_bytes;
  p.slabs = ceil_div(static_cast<u32>(row_bytes), kSlabBytes);
  p.in_fours = layer.in_16_bits_aligned_to(8);
  const std::int64_t sms = sms_for(call, launch);
  const Tiling tiling = choose_tiling(layer, p.slabs, most_width, *call.kernel, sms, costs);
  if (tiling.tiles > INT32_MAX) refuse("m", "is too great for one call with such weights");
  p.tile_rows = tiling.rows;
  p.tile_columns = tiling.columns;
  p.width = tiling.width;
  call.build.cluster = tiling.splits;
  call.grid = {static_cast<unsigned>(std::min(tiling.tiles * tiling.splits, sms))};

  const auto encode = [&](const void* base, u32 rows, std::int64_t stride, u32 box_rows,
                          kernels::TensorMap& map) {
    encode_tensor_map(call.device->driver(),
                      {.base = base,
                       .sizes = {row_bytes, rows, 1},
                       .stride_bytes = {static_cast<u64>(stride) * element_bytes},
                       .box = {kSlabBytes, box_rows, 1}},
                      map);
  };
  encode(layer.x, p.out.m, layer.x_row_stride, p.tile_rows, p.tokens);
  u32 weight_bytes = p.tile_columns * kSlabBytes;
  if (layer.packed()) {
    p.packed = static_cast<const u8*>(layer.weight);
    p.layout = layer.layout;
    weight_bytes = p.tile_columns / kernels::gemm::kPackedRows * p.layout.chunk_bytes;
  } else {
    encode(layer.weight, p.out.n, layer.k, p.tile_columns, p.weights);
  }
  p.stage_bytes = ceil_div(p.tile_rows * kSlabBytes + weight_bytes, 1024U) * 1024;

  const bool one_tile = tiling.tiles <= sms;
  const u32 sums_bytes = one_tile ? 0 : p.tile_rows * (p.tile_columns + kSumsPadding) * 4;
  p.stages = std::min(
      (static_cast<u32>(call.build.shared_bytes) - kBarrierBytes - sums_bytes) / p.stage_bytes, kMostStages);
  p.stages_in_flight =
      std::clamp(static_cast<u32>(kBytesInFlight * sms / call.grid.x) / weight_bytes, 1U, p.stages);
  p.sums_offset = one_tile ? 0 : p.stages * p.stage_bytes;
  return p;
}

}  // namespace ingot::ops::linear
