#include "tests/gpu/fp4_problem.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <random>

#include "tools/bench/number_formats.h"

namespace ingot::test {
namespace {

using std::size_t;

constexpr size_t kGuardBytes = 4096;
constexpr std::uint8_t kPoison = 0xFF;

size_t round_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

double e2m1(unsigned code) {
  constexpr std::array<double, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return (code & 8) != 0 ? -kMagnitudes[code & 7] : kMagnitudes[code];
}

double scale_of(bool mx, int code) {
  if (code == (mx ? 255 : 127)) return NAN;
  if (mx) return std::ldexp(1.0, code - 127);
  return std::ldexp(code < 8 ? code : 8 + code % 8, std::max(code / 8, 1) - 10);
}

double output_value(InputType type, std::uint16_t bits) {
  if (type == InputType::bf16) return std::bit_cast<float>(std::uint32_t{bits} << 16);
  const int exponent = bits >> 10 & 31;
  const double magnitude =
      exponent == 31 ? ((bits & 1023) != 0 ? NAN : INFINITY)
                     : std::ldexp((bits & 1023) + (exponent != 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

size_t scale_place(Fp4ScaleLayout layout, size_t row, size_t column, size_t columns) {
  const size_t tiles = (columns + 3) / 4;
  if (layout == Fp4ScaleLayout::linear) return row * columns + column;
  if (layout == Fp4ScaleLayout::tiles_8x4)
    return (row / 8 * tiles + column / 4) * 32 + row % 8 * 4 + column % 4;
  return (row / 128 * tiles + column / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4;
}

size_t scale_code(const Fp4Spec& spec, size_t row, std::mt19937& random) {
  const bool mx = spec.format == Fp4Format::mxfp4;
  const size_t usual = mx ? 126 + random() % 3 : 0x30 + random() % 20;
  if (spec.nan_scales && row % 5 == 1 && random() % 16 == 0) return mx ? 255 : 127;
  if (spec.every_scale) return mx ? 107 + row % 31 : row % 127;
  if (!spec.far_scales) return usual;
  if (row < 255) return row;
  return row % 11 == 0 && random() % 16 == 0 ? random() % 255 : usual;
}

size_t d_stride(const Fp4Spec& spec) {
  const auto n = static_cast<size_t>(spec.n);
  return spec.padded_rows ? round_up(n + 1, 8) : n;
}

}  // namespace

Fp4Problem::Rows Fp4Problem::random_rows(const Fp4Spec& spec, bool weights) {
  std::mt19937 random(spec.seed * 2 + (weights ? 1 : 0));
  const auto rows = static_cast<size_t>(weights ? spec.n : spec.m);
  const auto k = static_cast<size_t>(spec.k);
  const bool fp4 = weights || spec.activations == Activations::fp4;
  const size_t dense = fp4 ? k / 2 : k * 2;
  const size_t row_bytes = spec.padded_rows ? round_up(dense + 1, 16) : dense;
  Rows made{std::vector<double>(rows * k),
            std::vector<std::uint8_t>(rows * row_bytes, kPoison),
            {},
            static_cast<std::int64_t>(row_bytes)};
  if (!fp4) {
    const InputType type = spec.activations == Activations::fp16 ? InputType::fp16 : InputType::bf16;
    std::normal_distribution<double> normal;
    std::vector<float> values(k);
    for (size_t row = 0; row < rows; ++row) {
      // Small enough that no sum overflows under the largest scale.
      for (float& value : values)
        value = bench::nearest(type, normal(random) * (spec.far_scales ? 0x1p-12 : 1));
      std::ranges::copy(values, &made.values[row * k]);
      std::ranges::copy(bench::encode(type, values), &made.data[row * row_bytes]);
    }
    return made;
  }

  const bool mx = spec.format == Fp4Format::mxfp4;
  const size_t block = mx ? 32 : 16;
  const size_t columns = k / block;
  const Fp4ScaleLayout layout = weights ? spec.b_layout : spec.a_layout;
  made.scales.assign(
      layout == Fp4ScaleLayout::linear
          ? rows * columns
          : round_up(rows, layout == Fp4ScaleLayout::tiles_8x4 ? 8 : 128) * round_up(columns, 4),
      kPoison);
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column) {
      const auto code = static_cast<std::uint8_t>(scale_code(spec, row, random));
      const bool zeros = (spec.far_scales || spec.nan_scales) && random() % 8 == 0;
      made.scales[scale_place(layout, row, column, columns)] = code;
      for (size_t i = column * block; i < (column + 1) * block; i += 2) {
        const auto pair = static_cast<std::uint8_t>(random() & (zeros ? 0x88 : 0xFF));
        made.data[row * row_bytes + i / 2] = pair;
        made.values[row * k + i] = e2m1(pair & 15U) * scale_of(mx, code);
        made.values[row * k + i + 1] = e2m1(pair >> 4U) * scale_of(mx, code);
      }
    }
  }
  return made;
}

Fp4Problem::Fp4Problem(const bench::Gpu& gpu, const Fp4Spec& spec)
    : Fp4Problem(gpu, spec, random_rows(spec, false), random_rows(spec, true)) {}

Fp4Problem::Fp4Problem(const bench::Gpu& gpu, const Fp4Spec& spec, const Rows& a, const Rows& b)
    : gpu_(gpu),
      a_(gpu, a.data),
      a_scales_(gpu, a.scales),
      b_(gpu, b.data),
      b_scales_(gpu, b.scales),
      alpha_(gpu, std::vector<float>{spec.alpha.value_or(NAN)}),
      d_(gpu, static_cast<size_t>(spec.m) * d_stride(spec) * 2 + kGuardBytes) {
  args = {.m = spec.m,
          .n = spec.n,
          .k = spec.k,
          .a = {a_.data(), a_scales_.data(), spec.a_layout, std::ssize(a.scales), a.row_bytes},
          .b = {b_.data(), b_scales_.data(), spec.b_layout, std::ssize(b.scales), b.row_bytes},
          .d = d_.data(),
          .alpha = spec.alpha ? alpha_.data<float>() : nullptr,
          .format = spec.format,
          .activations = spec.activations,
          .output_type = spec.output_type,
          .d_row_stride = static_cast<std::int64_t>(d_stride(spec))};
  if (spec.activations != Activations::fp4) args.a = {.data = a_.data(), .row_bytes = a.row_bytes};

  const auto k = static_cast<size_t>(spec.k);
  for (size_t token = 0; token < a.values.size(); token += k) {
    for (size_t row = 0; row < b.values.size(); row += k) {
      double sum = 0;
      double magnitude = 0;
      for (size_t i = 0; i < k; ++i) {
        const double product = a.values[token + i] * b.values[row + i];
        sum += product;
        magnitude += std::abs(product);
      }
      sums_.push_back(sum * spec.alpha.value_or(1));
      magnitudes_.push_back(magnitude * std::abs(spec.alpha.value_or(1)));
    }
  }
}

MmFp4Args Fp4Problem::fresh_args(std::int64_t workspace_bytes) {
  gpu_.synchronize();
  const bench::Buffer& workspace =
      workspace_.emplace(gpu_, static_cast<size_t>(workspace_bytes) + kGuardBytes);
  workspace.fill(kPoison);
  d_.fill(kPoison);
  MmFp4Args fresh = args;
  fresh.workspace = workspace.data();
  fresh.workspace_bytes = workspace_bytes;
  return fresh;
}

std::string Fp4Problem::fault() const {
  const std::vector<std::uint16_t> got = output();
  const auto n = static_cast<size_t>(args.n);
  const auto stride = static_cast<size_t>(args.d_row_stride);
  // Half a step of the output's type; and FP32 sums, which tensor cores truncate.
  const bool fp16 = args.output_type == InputType::fp16;
  const auto tolerance = [&](size_t i) {
    return std::ldexp(std::abs(sums_[i]), fp16 ? -11 : -8) + std::ldexp(magnitudes_[i], -18) +
           (fp16 ? 0x1p-25 : 0x1p-134);
  };
  for (size_t i = 0; i < got.size(); ++i) {
    const size_t row = i / stride;
    const size_t column = i % stride;
    if (column >= n || row * n >= sums_.size()) {
      if (got[i] != 0xFFFF) return fmt::format("padding at ({}, {}) was written", row, column);
      continue;
    }
    const double value = output_value(args.output_type, got[i]);
    const double wanted = sums_[row * n + column];
    // The poison is NaN too, but no result has its sign.
    const bool right = std::isnan(wanted) ? std::isnan(value) && got[i] != 0xFFFF
                                          : std::abs(value - wanted) <= tolerance(row * n + column);
    if (!right) {
      return fmt::format("({}, {}) is {}, not {}", row, column, value, wanted);
    }
  }
  if (!workspace_) return "";
  const std::vector<std::uint8_t> workspace = workspace_->download<std::uint8_t>();
  const bool intact = std::all_of(workspace.end() - kGuardBytes, workspace.end(),
                                  [](std::uint8_t byte) { return byte == kPoison; });
  return intact ? "" : "bytes past the workspace were written";
}

}  // namespace ingot::test
