#include "tools/bench/grouped_fp8_gemm/tiled_problem.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"

namespace ingot::bench {
namespace {

// One expert, whose rows stand for those of all experts in turn. Neighbouring experts differ, since the
// period does not divide N.
GemmSpec tile_of(const GemmShape& shape, std::uint64_t seed) {
  std::int64_t blocks = 5;
  while (shape.n % (blocks * 128) == 0) blocks += 2;
  return {.labels = Labels(kRowPeriod, 0),
          .n = blocks * 128,
          .k = shape.k,
          .groups = 1,
          .seed = static_cast<std::uint32_t>(seed),
          .scale_format = shape.scale_format,
          .scale_exponent = -7,
          .normal = true,
          // Otherwise an expert's blocks would straddle the tile's.
          .one_row_of_b_scales = shape.n % 128 != 0};
}

std::vector<std::uint32_t> tiled_a_scales(const GemmShape& shape, const Labels& labels, ScaleLayout layout,
                                          const ScaleArray& tile) {
  if (labels.empty()) return {};
  ScaleArray scales(shape.scale_format, layout, 1, labels.size(), tile.blocks, false);
  for (std::size_t row = 0; row < labels.size(); ++row) {
    if (labels[row] >= 0) scales.copy_row(row, tile, row % kRowPeriod);
  }
  return scales.words;
}

std::vector<std::uint32_t> tiled_b_scales(const GemmShape& shape, ScaleLayout layout,
                                          const ScaleArray& tile) {
  ScaleArray scales(shape.scale_format, layout, to_size(shape.groups), to_size(shape.n + 127) / 128,
                    tile.blocks, false);
  for (std::size_t row = 0; row < to_size(shape.groups) * scales.rows; ++row)
    scales.copy_row(row, tile, row % tile.rows);
  return scales.words;
}

}  // namespace

GemmShape gemm_shape_of(const Shape& shape) {
  namespace op = ops::grouped_fp8_gemm;
  FeatureValues call = shape.values;
  const bool hinted = !std::isnan(call[op::kValidRows]);
  if (!hinted) call[op::kValidRows] = call[op::kM];
  if (call[op::kValidRows] > call[op::kM]) refuse("valid_rows", "must be at most m to be benchmarked");
  shape.op->check_and_complete(call);
  const auto whole = [&](op::FeatureIndex feature) { return static_cast<std::int64_t>(call[feature]); };
  return {whole(op::kM),
          whole(op::kN),
          whole(op::kK),
          whole(op::kGroups),
          whole(op::kAlignment),
          whole(op::kValidRows),
          hinted,
          static_cast<ScaleFormat>(whole(op::kScales)),
          static_cast<GroupLayout>(whole(op::kLayout)),
          static_cast<Epilogue>(whole(op::kEpilogue)),
          whole(op::kBatchInvariant) != 0};
}

GroupedFp8GemmArgs arguments_of(const GemmShape& shape) {
  return {.m = shape.m,
          .n = shape.n,
          .k = shape.k,
          .groups = shape.groups,
          .alignment = shape.alignment,
          .valid_rows = shape.hinted ? std::optional(shape.valid_rows) : std::nullopt,
          .scale_format = shape.scale_format,
          .layout = shape.layout,
          .epilogue = shape.epilogue,
          .batch_invariant = shape.batch_invariant};
}

TiledGemmProblem::TiledGemmProblem(Gpu& gpu, const GemmShape& shape, const Labels& row_labels,
                                   ScaleLayout scale_layout, std::uint64_t seed)
    : TiledGemmProblem(gpu, shape, row_labels, scale_layout, GemmProblem(gpu, tile_of(shape, seed))) {}

TiledGemmProblem::TiledGemmProblem(Gpu& gpu, const GemmShape& shape, const Labels& row_labels,
                                   ScaleLayout scale_layout, const GemmProblem& tile)
    : labels(gpu, row_labels),
      output(gpu, shape.m, shape.n, InputType::bf16, tile.expected(), labels.data<std::int32_t>()),
      args(arguments_of(shape)),
      indices_(gpu, indices_of(row_labels, shape.layout, shape.groups)),
      a_(gpu, to_size(shape.m * shape.k)),
      b_(gpu, to_size(shape.groups * shape.n * shape.k)),
      a_scales_(gpu, tiled_a_scales(shape, row_labels, scale_layout, tile.a_scales())),
      b_scales_(gpu, tiled_b_scales(shape, scale_layout, tile.b_scales())) {
  a_.upload_repeated(tile.a());
  b_.upload_repeated(tile.b());
  args.a = a_.data();
  args.b = b_.data();
  args.a_scales = a_scales_.data();
  args.b_scales = b_scales_.data();
  args.m_indices = indices_.data<std::int32_t>();
  args.epilogue = Epilogue::none;
  args.d = output.data();
  args.a_scale_layout = args.b_scale_layout = scale_layout;
  if (scale_layout == ScaleLayout::mn_major && shape.layout == GroupLayout::masked) {
    args.a_scale_stride = shape.m;
    args.a_scale_group_stride = shape.m / shape.groups;
  }
}

}  // namespace ingot::bench
