#include "tools/bench/mm_fp4/problem.h"

#include <cmath>

#include "runtime/ops/mm_fp4/operator.h"

namespace ingot::bench {
namespace {

using kernels::ceil_div;
using kernels::u16;
using kernels::u32;
using kernels::u8;
using namespace kernels::bench;

constexpr std::size_t kPaddingElements = 4096;

Matrix matrix_of(const MmFp4Args& args, std::int64_t rows, Activations type) {
  const Encoding fp4 = args.format == Fp4Format::mxfp4 ? Encoding::kMxfp4 : Encoding::kNvfp4;
  const Encoding sixteen_bits = type == Activations::fp16 ? Encoding::kFp16 : Encoding::kBf16;
  return {nullptr, nullptr, static_cast<u32>(rows), static_cast<u32>(args.k),
          type == Activations::fp4 ? fp4 : sixteen_bits};
}

Matrix activations_of(const MmFp4Args& args) { return matrix_of(args, args.m, args.activations); }
Matrix weights_of(const MmFp4Args& args) { return matrix_of(args, args.n, Activations::fp4); }

Fp4Operand operand_of(const Matrix& matrix) {
  if (!matrix.fp4()) return {.data = matrix.data};
  return {matrix.data, matrix.scales, Fp4ScaleLayout::tiles_128x4,
          static_cast<std::int64_t>(matrix.scale_bytes())};
}

// NVFP4's global factor puts a tensor's scales near the top of E4M3's range.
float deviation_of(const Matrix& matrix) { return matrix.encoding == Encoding::kNvfp4 ? 256 : 1; }

// Without the scales' padding.
std::size_t bytes_of(const Matrix& matrix) {
  return matrix.rows * (matrix.row_bytes() + (matrix.fp4() ? matrix.k / matrix.block() : 0));
}

std::size_t outputs_of(const MmFp4Args& args) { return static_cast<std::size_t>(args.m * args.n); }

}  // namespace

MmFp4Args fp4_arguments_of(const Shape& shape) {
  using namespace ops::mm_fp4;
  FeatureValues values = shape.values;
  shape.op->check_and_complete(values);
  const auto whole = [&](FeatureIndex feature) { return static_cast<std::int64_t>(values[feature]); };
  MmFp4Args args{.m = whole(kM),
                 .n = whole(kN),
                 .k = whole(kK),
                 .format = static_cast<Fp4Format>(whole(kFormat)),
                 .activations = static_cast<Activations>(whole(kActivations)),
                 .output_type = static_cast<InputType>(whole(kOutput)),
                 .backend = static_cast<Fp4Backend>(whole(kBackend)),
                 .batch_invariant = whole(kBatchInvariant) != 0};
  args.a = operand_of(activations_of(args));
  args.b = operand_of(weights_of(args));
  return args;
}

Fp4Operands::Rows::Rows(Gpu& gpu, const Matrix& sizes, std::uint64_t seed)
    : data(gpu, sizes.rows * sizes.row_bytes()), scales(gpu, sizes.scale_bytes()), matrix(sizes) {
  matrix.data = data.data<u8>();
  matrix.scales = scales.data<u8>();
  if (scales.bytes() != 0) scales.fill(0);
  const Fp4FillParams params{matrix, seed, deviation_of(matrix)};
  gpu.run_helper("fp4_fill", &params);
}

Fp4Operands::Fp4Operands(Gpu& gpu, const MmFp4Args& sizes, std::uint64_t seed)
    : sizes_(sizes),
      a_(gpu, activations_of(sizes), seed * 2),
      b_(gpu, weights_of(sizes), seed * 2 + 1),
      alpha_value_(0.37F / deviation_of(a_.matrix) / deviation_of(b_.matrix)),
      alpha_(gpu, std::vector{alpha_value_}),
      out_(gpu, (outputs_of(sizes) + kPaddingElements) * sizeof(u16)) {}

MmFp4Args Fp4Operands::arguments(const Buffer& workspace) const {
  MmFp4Args args = sizes_;
  args.a = operand_of(a_.matrix);
  args.b = operand_of(b_.matrix);
  args.d = out_.data();
  args.alpha = alpha_.data<float>();
  args.workspace = workspace.data();
  args.workspace_bytes = static_cast<std::int64_t>(workspace.bytes());
  return args;
}

std::size_t Fp4Operands::weight_bytes() const { return bytes_of(b_.matrix); }

std::size_t Fp4Operands::bytes_moved() const {
  return weight_bytes() + bytes_of(a_.matrix) + outputs_of(sizes_) * sizeof(u16);
}

double Fp4Operands::operations() const {
  return 2 * static_cast<double>(outputs_of(sizes_)) * static_cast<double>(sizes_.k);
}

Fp4Reference::Fp4Reference(Gpu& gpu, const Fp4Operands& operands)
    : gpu_(gpu), operands_(operands), expected_(gpu, outputs_of(operands.sizes_) * sizeof(Fp4Expected)) {
  const Fp4ReferenceParams params{operands.a_.matrix, operands.b_.matrix, expected_.data<Fp4Expected>(),
                                  operands.alpha_value_};
  const u32 tiles = ceil_div(params.a.rows, kFp4ReferenceTile) * ceil_div(params.b.rows, kFp4ReferenceTile);
  if (tiles != 0) gpu.run_helper("fp4_reference", &params, tiles);
}

void Fp4Reference::poison_output() const { operands_.out_.fill(kPoison & 0xFF); }

Verdict Fp4Reference::check() const {
  const Buffer result(gpu_, sizeof(Comparison));
  result.fill(0);
  const Fp4CompareParams params{operands_.out_.data<u16>(), expected_.data<Fp4Expected>(),
                                result.data<Comparison>(),  outputs_of(operands_.sizes_),
                                kPaddingElements,           operands_.sizes_.output_type == InputType::fp16};
  gpu_.run_helper("fp4_compare", &params);
  const Comparison found = result.download<Comparison>().front();
  return {found.wrong_elements, found.written_padding,
          found.squared_error == 0 ? 0 : std::sqrt(found.squared_error / found.squared_value)};
}

}  // namespace ingot::bench
