// BF16 and E4M3 on the host, from their definitions.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace ingot::test {

inline constexpr std::uint8_t kE4m3Nan = 0x7F;

// By code. That of NaN is given as 480.
inline const std::array<double, 256> kE4m3 = [] {
  std::array<double, 256> values{};
  for (std::size_t code = 0; code < values.size(); ++code) {
    const int exponent = static_cast<int>(code / 8 % 16);
    const auto mantissa = static_cast<double>(code % 8);
    const double magnitude =
        exponent == 0 ? std::ldexp(mantissa, -9) : std::ldexp(8 + mantissa, exponent - 10);
    values[code] = code >= 128 ? -magnitude : magnitude;
  }
  return values;
}();

// Both round to nearest, with ties to even. This one saturates.
inline std::uint8_t nearest_e4m3(double value) {
  std::size_t code = 0;
  for (; code + 1 < kE4m3Nan; ++code) {
    const double halfway = (kE4m3[code] + kE4m3[code + 1]) / 2;
    if (std::abs(value) < halfway || (std::abs(value) == halfway && code % 2 == 0)) break;
  }
  return static_cast<std::uint8_t>(code + (std::signbit(value) ? 128 : 0));
}

inline double from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

inline double round_to_bf16(double value) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return from_bf16(static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
}

}  // namespace ingot::test
