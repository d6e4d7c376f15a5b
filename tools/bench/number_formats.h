// The number formats on the host, from their definitions and independently of any kernel.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "ingot/input_type.h"

namespace ingot::bench {

using Bytes = std::vector<std::uint8_t>;
using Floats = std::vector<float>;

// The nearest value of the type, with ties to even. E4M3 saturates, and the others overflow.
float nearest(InputType type, double value);

// Both take values that the type holds exactly.
std::uint32_t bits_of(InputType type, float value);
Bytes encode(InputType type, std::span<const float> values);

float value_of(InputType type, std::uint32_t bits);
inline double from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

template <class T>
Bytes as_bytes(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

// By the end of a name such as "tokens_fp16"; BF16 for any other.
InputType type_named(std::string_view name);

// Normal values whose deviation is a power of two, drawn anew for each block.
struct Magnitudes {
  std::size_t block;
  int lowest;
  unsigned binades;
  bool specials = false;  // some are zeros of either sign, or NaN
};
Floats random_values(InputType type, std::size_t count, const Magnitudes& magnitudes, std::uint32_t seed = 0);

}  // namespace ingot::bench
