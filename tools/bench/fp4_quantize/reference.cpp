#include "tools/bench/fp4_quantize/reference.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>

namespace ingot::bench::fp4 {
namespace {

using std::size_t;

constexpr std::array kMagnitudes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};

unsigned e2m1_code(double value) {
  if (std::isnan(value)) return 7;
  unsigned code = 0;
  for (; code < 7; ++code) {
    const double tie = (kMagnitudes.at(code) + kMagnitudes.at(code + 1)) / 2;
    if (std::fabs(value) < tie || (std::fabs(value) == tie && code % 2 == 0)) break;
  }
  return code + (std::signbit(value) ? 8 : 0);
}

unsigned scale_code(Fp4Format format, double largest) {
  if (format == Fp4Format::nvfp4) {
    return bits_of(InputType::e4m3, nearest(InputType::e4m3, largest / 6));
  }
  unsigned code = 0;
  while (6.0 * scale_value(format, code) < largest) ++code;
  return code;
}

}  // namespace

float e2m1_value(unsigned code) { return kMagnitudes.at(code % 8) * (code % 16 < 8 ? 1.0F : -1.0F); }

float scale_value(Fp4Format format, unsigned code) {
  if (format == Fp4Format::mxfp4) return code == 255 ? NAN : std::ldexp(1.0F, static_cast<int>(code) - 127);
  return value_of(InputType::e4m3, code % 128);
}

Quantized quantized(Fp4Format format, std::span<const float> x, float global_scale) {
  const float factor = std::fmin(global_scale, FLT_MAX);
  Quantized result;
  for (size_t start = 0; start < x.size(); start += block_of(format)) {
    Floats y;
    float largest = 0;
    bool valid = global_scale > 0;
    for (const float value : x.subspan(start, block_of(format))) {
      largest = std::fmax(largest, std::fabs(y.emplace_back(value * factor)));
      valid = valid && std::isfinite(value) && (value == 0 || std::isfinite(global_scale));
    }
    const unsigned code = valid ? scale_code(format, largest) : format == Fp4Format::mxfp4 ? 255 : 127;
    const double scale = scale_value(format, code);
    result.scales.push_back(static_cast<std::uint8_t>(code));
    for (size_t i = 0; i < y.size(); i += 2) {
      const unsigned pair = scale == 0 ? 0 : e2m1_code(y[i] / scale) + 16 * e2m1_code(y[i + 1] / scale);
      result.q.push_back(static_cast<std::uint8_t>(pair));
    }
  }
  return result;
}

Quantized quantized_to_mxfp8(std::span<const float> x) {
  constexpr auto kScalesAs = Fp4Format::mxfp4;
  Quantized result;
  for (size_t start = 0; start < x.size(); start += block_of(kScalesAs)) {
    const auto block = x.subspan(start, block_of(kScalesAs));
    unsigned code = 0;
    for (const float value : block) {
      if (!std::isfinite(value)) code = 255;
      while (448.0 * scale_value(kScalesAs, code) < std::fabs(value)) ++code;
    }
    result.scales.push_back(static_cast<std::uint8_t>(code));
    for (const float value : block) {
      const double quotient = value / (code == 0 ? double{INFINITY} : scale_value(kScalesAs, code));
      result.q.push_back(
          static_cast<std::uint8_t>(bits_of(InputType::e4m3, nearest(InputType::e4m3, quotient))));
    }
  }
  return result;
}

Floats dequantized(Fp4Format format, const Quantized& coded, float factor, InputType type) {
  Floats values(coded.q.size() * 2);
  for (size_t i = 0; i < values.size(); ++i) {
    const float scale = scale_value(format, coded.scales[i / block_of(format)]) * factor;
    values[i] = nearest(type, e2m1_value(unsigned{coded.q[i / 2]} >> i % 2 * 4) * scale);
  }
  return values;
}

Bytes laid_out(Fp4ScaleLayout layout, std::span<const std::uint8_t> linear, size_t columns,
               std::uint8_t padding) {
  if (layout == Fp4ScaleLayout::linear) return {linear.begin(), linear.end()};
  const size_t height = layout == Fp4ScaleLayout::tiles_128x4 ? 128 : 8;
  const size_t rows = linear.size() / columns;
  Bytes tiled;
  for (size_t top = 0; top < rows; top += height) {
    for (size_t left = 0; left < columns; left += 4) {
      for (size_t i = 0; i < height * 4; ++i) {
        const size_t row = top + (height == 8 ? i / 4 : i / 16 + i % 16 / 4 * 32);
        const size_t column = left + i % 4;
        tiled.push_back(row < rows && column < columns ? linear[row * columns + column] : padding);
      }
    }
  }
  return tiled;
}

}  // namespace ingot::bench::fp4
