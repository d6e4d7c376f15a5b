#include "tests/gpu/quantize_reference.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace ingot::test::quantize {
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

std::uint32_t bits_of(InputType type, float value) {
  const NumberFormat format = format_of(type);
  const std::uint32_t sign = 1U << (format.bits - 1);
  if (std::isnan(value)) return sign - 1;
  std::uint32_t magnitude = sign - (1U << format.fraction_bits);
  if (!std::isinf(value)) {
    const int unit = format.unit_exponent(value);
    const auto binades = static_cast<std::uint32_t>(unit + format.fraction_bits - format.lowest_exponent);
    magnitude =
        (binades << format.fraction_bits) + static_cast<std::uint32_t>(std::ldexp(std::fabs(value), -unit));
  }
  return magnitude | (std::signbit(value) ? sign : 0);
}

}  // namespace

float nearest(InputType type, double value) {
  if (type == InputType::e4m3) value = std::clamp(value, -448.0, 448.0);
  if (!std::isfinite(value)) return static_cast<float>(value);
  const int unit = format_of(type).unit_exponent(value);
  return static_cast<float>(std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit));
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

float scale_of(float largest, float floor, bool power_of_two) {
  const float scale = std::max(largest, floor) / 448;
  if (!power_of_two || std::isinf(scale)) return scale;
  return static_cast<float>(std::exp2(std::ceil(std::log2(double{std::max(scale, 1e-10F)}))));
}

std::uint8_t code_of(float value, float scale) {
  const float quotient = std::isinf(scale) ? NAN : value / scale;
  return static_cast<std::uint8_t>(bits_of(InputType::e4m3, nearest(InputType::e4m3, quotient)));
}

std::uint8_t exponent_code(float scale) {
  return static_cast<std::uint8_t>(std::isinf(scale) ? 255 : std::ilogb(scale) + 127);
}

double exact_swiglu(double gate, double up) { return up * gate / (1 + std::exp(-gate)); }

}  // namespace ingot::test::quantize
