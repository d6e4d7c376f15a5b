#include "tools/bench/mm_fp4/problem.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "tools/bench/fp4_quantize/reference.h"

namespace ingot::bench {
namespace {

using std::size_t;

constexpr size_t kGuardBytes = 4096;
constexpr std::uint8_t kPoisonByte = 0xFF;

size_t round_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

size_t scale_code(const Fp4Spec& spec, size_t row, std::mt19937& random) {
  const bool mx = spec.format == Fp4Format::mxfp4;
  const size_t usual = mx ? 125 + random() % 3 : 0x30 + random() % 20;
  if (spec.nan_scales && row % 5 == 1 && random() % 16 == 0) return mx ? 255 : 127;
  if (spec.every_scale) return mx ? 107 + row % 31 : row % 127;
  if (!spec.far_scales) return usual;
  if (row < 255) return row;
  return row % 11 == 0 && random() % 16 == 0 ? random() % 255 : usual;
}

// One row, with linear scales.
fp4::Quantized random_fp4_row(const Fp4Spec& spec, size_t row, std::mt19937& random) {
  const size_t block = fp4::block_of(spec.format);
  if (spec.normal) {
    std::normal_distribution<float> normal(0,
                                           std::exp2(-std::uniform_real_distribution<float>(0, 3)(random)));
    Floats values(to_size(spec.k));
    for (float& value : values) value = normal(random);
    return fp4::quantized(spec.format, values, global_scale_for_normal_values(spec.format));
  }
  fp4::Quantized made;
  for (size_t column = 0; column < to_size(spec.k) / block; ++column) {
    made.scales.push_back(static_cast<std::uint8_t>(scale_code(spec, row, random)));
    const bool zeros = (spec.far_scales || spec.nan_scales) && random() % 8 == 0;
    for (size_t i = 0; i < block; i += 2)
      made.q.push_back(static_cast<std::uint8_t>(random() & (zeros ? 0x88 : 0xFF)));
  }
  return made;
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
  const bool coded = weights || spec.activations == Activations::fp4;
  const size_t dense = coded ? k / 2 : k * 2;
  const size_t row_bytes = spec.padded_rows ? round_up(dense + 1, 16) : dense;
  Rows made{std::vector<double>(rows * k),
            std::vector<std::uint8_t>(rows * row_bytes, kPoisonByte),
            {},
            static_cast<std::int64_t>(row_bytes)};
  if (!coded) {
    const InputType type = spec.activations == Activations::fp16 ? InputType::fp16 : InputType::bf16;
    std::normal_distribution<double> normal;
    std::vector<float> values(k);
    for (size_t row = 0; row < rows; ++row) {
      // Small enough that no sum overflows under the largest scale.
      for (float& value : values) value = nearest(type, normal(random) * (spec.far_scales ? 0x1p-12 : 1));
      std::ranges::copy(values, &made.values[row * k]);
      std::ranges::copy(encode(type, values), &made.data[row * row_bytes]);
    }
    return made;
  }

  const size_t block = fp4::block_of(spec.format);
  Bytes linear;
  for (size_t row = 0; row < rows; ++row) {
    const fp4::Quantized of_row = random_fp4_row(spec, row, random);
    std::ranges::copy(of_row.q, &made.data[row * row_bytes]);
    linear.insert(linear.end(), of_row.scales.begin(), of_row.scales.end());
    for (size_t first = 0; first < k; first += block) {
      const double scale = fp4::scale_value(spec.format, of_row.scales[first / block]);
      for (size_t i = first; i < first + block; ++i)
        made.values[row * k + i] = fp4::e2m1_value(unsigned{of_row.q[i / 2]} >> i % 2 * 4) * scale;
    }
  }
  made.scales = fp4::laid_out(weights ? spec.b_layout : spec.a_layout, linear, k / block, kPoisonByte);
  return made;
}

Fp4Problem::Fp4Problem(const Gpu& gpu, const Fp4Spec& spec)
    : gpu_(gpu),
      a_rows_(random_rows(spec, false)),
      b_rows_(random_rows(spec, true)),
      alpha_value_(spec.alpha.value_or(1)),
      a_(gpu, a_rows_.data),
      a_scales_(gpu, a_rows_.scales),
      b_(gpu, b_rows_.data),
      b_scales_(gpu, b_rows_.scales),
      alpha_(gpu, std::vector<float>{spec.alpha.value_or(NAN)}),
      d_(gpu, static_cast<size_t>(spec.m) * d_stride(spec) * 2 + kGuardBytes) {
  const Rows& a = a_rows_;
  const Rows& b = b_rows_;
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
  const bool fp16 = spec.output_type == InputType::fp16;
  for (size_t token = 0; token < a.values.size(); token += k) {
    for (size_t row = 0; row < b.values.size(); row += k) {
      double sum = 0;
      double magnitude = 0;
      for (size_t i = 0; i < k; ++i) {
        const double product = a.values[token + i] * b.values[row + i];
        sum += product;
        magnitude += std::abs(product);
      }
      sum *= alpha_value_;
      magnitude *= std::abs(alpha_value_);
      // Half a step of the output's type; and FP32 sums, which tensor cores truncate.
      expected_.push_back({sum, std::ldexp(std::abs(sum), fp16 ? -11 : -8) + std::ldexp(magnitude, -18) +
                                    (fp16 ? 0x1p-25 : 0x1p-134)});
    }
  }
}

MmFp4Args Fp4Problem::fresh_args(std::int64_t workspace_bytes) {
  gpu_.synchronize();
  const Buffer& workspace = workspace_.emplace(gpu_, static_cast<size_t>(workspace_bytes) + kGuardBytes);
  workspace.fill(kPoisonByte);
  d_.fill(kPoisonByte);
  MmFp4Args fresh = args;
  fresh.workspace = workspace.data();
  fresh.workspace_bytes = workspace_bytes;
  return fresh;
}

std::string Fp4Problem::fault() const {
  const std::vector<std::uint16_t> got = output();
  const auto n = static_cast<size_t>(args.n);
  const auto stride = static_cast<size_t>(args.d_row_stride);
  for (size_t i = 0; i < got.size(); ++i) {
    const size_t row = i / stride;
    const size_t column = i % stride;
    if (column >= n || row * n >= expected_.size()) {
      if (got[i] != 0xFFFF) return fmt::format("padding at ({}, {}) was written", row, column);
      continue;
    }
    const double value = value_of(args.output_type, got[i]);
    const auto [wanted, tolerance] = expected_[row * n + column];
    // The poison is NaN too, but no result has its sign.
    const bool right =
        std::isnan(wanted) ? std::isnan(value) && got[i] != 0xFFFF : std::abs(value - wanted) <= tolerance;
    if (!right) {
      return fmt::format("({}, {}) is {}, not {}", row, column, value, wanted);
    }
  }
  if (!workspace_) return "";
  const std::vector<std::uint8_t> workspace = workspace_->download<std::uint8_t>();
  const bool intact = std::all_of(workspace.end() - kGuardBytes, workspace.end(),
                                  [](std::uint8_t byte) { return byte == kPoisonByte; });
  return intact ? "" : "bytes past the workspace were written";
}

}  // namespace ingot::bench
