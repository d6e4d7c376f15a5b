// The number formats and the quantiser on the host, from their definitions and independently of any kernel.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ingot/fp8_quantize.h"

namespace ingot::test::quantize {

using Bytes = std::vector<std::uint8_t>;

// The nearest value of the type, with ties to even. E4M3 saturates.
float nearest(InputType type, double value);

// Of values that the type holds exactly.
Bytes encode(InputType type, std::span<const float> values);

float scale_of(float largest, float floor, bool power_of_two);
std::uint8_t code_of(float value, float scale);
// Of a power of two.
std::uint8_t exponent_code(float scale);

double exact_swiglu(double gate, double up);

}  // namespace ingot::test::quantize
