#include "tools/bench/number_formats.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace ingot::bench {
namespace {

struct NumberFormat {
  int bits;
  int fraction_bits;
  int lowest_exponent;

  // Of the last place.
  [[nodiscard]] int unit_exponent(double value) const {
    return std::max(std::ilogb(value), lowest_exponent) - fraction_bits;
  }
};

NumberFormat format_of(InputType type) {
  constexpr std::array<NumberFormat, 4> kFormats = {
      {{16, 7, -126}, {16, 10, -14}, {32, 23, -126}, {8, 3, -6}}};
  return kFormats.at(static_cast<std::size_t>(type));
}

}  // namespace

std::uint32_t bits_of(InputType type, float value) {
  const NumberFormat format = format_of(type);
  const std::uint32_t sign = 1U << (format.bits - 1);
  if (std::isnan(value)) return sign - 1;
  if (type == InputType::fp32) return std::bit_cast<std::uint32_t>(value);
  std::uint32_t magnitude = sign - (1U << format.fraction_bits);
  if (!std::isinf(value)) {
    const int unit = format.unit_exponent(value);
    const auto binades = static_cast<std::uint32_t>(unit + format.fraction_bits - format.lowest_exponent);
    magnitude =
        (binades << format.fraction_bits) + static_cast<std::uint32_t>(std::ldexp(std::fabs(value), -unit));
  }
  return magnitude | (std::signbit(value) ? sign : 0);
}

float nearest(InputType type, double value) {
  if (type == InputType::e4m3) value = std::clamp(value, -448.0, 448.0);
  if (type == InputType::fp32 || !std::isfinite(value)) return static_cast<float>(value);
  const int unit = format_of(type).unit_exponent(value);
  const auto rounded = static_cast<float>(std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit));
  return type == InputType::fp16 && std::abs(rounded) > 65504 ? rounded * INFINITY : rounded;
}

// A narrower type's fields, placed in FP32's, give its value over a power of two.
float value_of(InputType type, std::uint32_t bits) {
  if (type == InputType::fp16) {
    const std::uint32_t special = (bits & 0x7C00) == 0x7C00 ? 0x7F800000 : 0;
    return std::bit_cast<float>((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13 | special) * 0x1p112F;
  }
  if (type != InputType::e4m3) return std::bit_cast<float>(type == InputType::bf16 ? bits << 16 : bits);
  return (bits & 0x7F) == 0x7F ? NAN
                               : std::bit_cast<float>((bits & 0x80) << 24 | (bits & 0x7F) << 20) * 0x1p120F;
}

Bytes encode(InputType type, std::span<const float> values) {
  Bytes bytes;
  for (const float value : values) {
    const std::uint32_t bits = bits_of(type, value);
    for (int shift = 0; shift < format_of(type).bits; shift += 8) {
      bytes.push_back(static_cast<std::uint8_t>(bits >> shift));
    }
  }
  return bytes;
}

InputType type_named(std::string_view name) {
  if (name.ends_with("fp16")) return InputType::fp16;
  return name.ends_with("fp32") ? InputType::fp32 : InputType::bf16;
}

Floats random_values(InputType type, std::size_t count, const Magnitudes& magnitudes, std::uint32_t seed) {
  constexpr std::array kSpecials = {0.0F, -0.0F, NAN};
  std::mt19937 random(static_cast<std::uint32_t>(count) + seed);
  std::normal_distribution<double> normal;
  Floats values(count);
  int exponent = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (i % magnitudes.block == 0)
      exponent = static_cast<int>(random() % magnitudes.binades) + magnitudes.lowest;
    const std::size_t kind = magnitudes.specials ? random() % 256 : kSpecials.size();
    values[i] =
        kind < kSpecials.size() ? kSpecials[kind] : nearest(type, std::ldexp(normal(random), exponent));
  }
  return values;
}

}  // namespace ingot::bench
