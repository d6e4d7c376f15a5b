#include "tools/bench/mm_fp4/tiled_problem.h"

#include <algorithm>

#include "runtime/ops/mm_fp4/operator.h"
#include "tools/bench/fp4_quantize/reference.h"

namespace ingot::bench {
namespace {

constexpr std::int64_t kWeightRowPeriod = 61;

Fp4Spec fp4_tile_of(const MmFp4Args& sizes, std::uint64_t seed) {
  const float factor = global_scale_for_normal_values(sizes.format);
  return {.m = kRowPeriod,
          .n = kWeightRowPeriod,
          .k = sizes.k,
          .format = sizes.format,
          .activations = sizes.activations,
          .a_layout = Fp4ScaleLayout::linear,
          .b_layout = Fp4ScaleLayout::linear,
          .output_type = sizes.output_type,
          .alpha = 0.37F / factor / (sizes.activations == Activations::fp4 ? factor : 1),
          .seed = static_cast<std::uint32_t>(seed),
          .normal = true};
}

}  // namespace

MmFp4Args fp4_arguments_of(const Shape& shape) {
  using namespace ops::mm_fp4;
  const FeatureValues values = completed(shape);
  const auto whole = [&](FeatureIndex feature) { return static_cast<std::int64_t>(values[feature]); };
  MmFp4Args args{.m = whole(kM),
                 .n = whole(kN),
                 .k = whole(kK),
                 .format = static_cast<Fp4Format>(whole(kFormat)),
                 .activations = static_cast<Activations>(whole(kActivations)),
                 .output_type = static_cast<InputType>(whole(kOutput)),
                 .backend = static_cast<Fp4Backend>(whole(kBackend)),
                 .batch_invariant = whole(kBatchInvariant) != 0};
  const auto operand_of = [&](std::int64_t rows) {
    constexpr auto kLayout = Fp4ScaleLayout::tiles_128x4;
    return Fp4Operand{nullptr, nullptr, kLayout, fp4_scale_bytes(args.format, kLayout, rows, args.k)};
  };
  if (args.activations == Activations::fp4) args.a = operand_of(args.m);
  args.b = operand_of(args.n);
  return args;
}

TiledFp4Problem::Matrix::Matrix(const Gpu& gpu, const Fp4Operand& operand, std::int64_t rows,
                                const Fp4Problem::Rows& tile)
    : data(gpu, to_size(rows * tile.row_bytes)), scales(gpu, to_size(operand.scale_bytes)) {
  data.upload_repeated(tile.data);
  if (scales.bytes() == 0) return;
  // The laid-out scales repeat only after 128 periods.
  const std::size_t period = tile.data.size() / to_size(tile.row_bytes);
  Bytes linear;
  for (std::size_t row = 0; row < std::min(to_size(rows), 128 * period); row += period)
    linear.insert(linear.end(), tile.scales.begin(), tile.scales.end());
  scales.upload_repeated(fp4::laid_out(operand.scale_layout, linear, tile.scales.size() / period));
}

TiledFp4Problem::TiledFp4Problem(Gpu& gpu, const MmFp4Args& sizes, std::uint64_t seed)
    : TiledFp4Problem(gpu, sizes, Fp4Problem(gpu, fp4_tile_of(sizes, seed))) {}

TiledFp4Problem::TiledFp4Problem(Gpu& gpu, const MmFp4Args& sizes, const Fp4Problem& tile)
    : output(gpu, sizes.m, sizes.n, sizes.output_type, tile.expected()),
      sizes_(sizes),
      a_(gpu, sizes.a, sizes.m, tile.a()),
      b_(gpu, sizes.b, sizes.n, tile.b()),
      alpha_(gpu, std::vector{tile.alpha()}) {}

MmFp4Args TiledFp4Problem::arguments(const Buffer& workspace) const {
  MmFp4Args args = sizes_;
  args.a.data = a_.data.data();
  if (args.activations == Activations::fp4) args.a.scales = a_.scales.data();
  args.b.data = b_.data.data();
  args.b.scales = b_.scales.data();
  args.d = output.data();
  args.alpha = alpha_.data<float>();
  args.workspace = workspace.data();
  args.workspace_bytes = static_cast<std::int64_t>(workspace.bytes());
  return args;
}

}  // namespace ingot::bench
