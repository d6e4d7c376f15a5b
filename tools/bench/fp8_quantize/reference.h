// The quantiser on the host, from its definition and independently of any kernel.
#pragma once

#include <cstdint>
#include <vector>

#include "ingot/fp8_quantize.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench::fp8 {

using Words = std::vector<std::uint32_t>;

// What a call leaves untouched holds these.
inline constexpr std::uint8_t kPoisonByte = 0xA5;
inline constexpr std::uint32_t kPoisonWord = 0xA5A5A5A5;

float scale_of(float largest, float floor, bool power_of_two);
std::uint8_t code_of(float value, float scale);

double exact_swiglu(double gate, double up);

// BF16 [m, 2k]. The kernel's exponential is approximate, so no result lies within 1e-5 of a tie of BF16.
Floats random_gates_and_ups(std::size_t m, std::size_t k, std::uint32_t seed = 0);

struct Quantized {
  Bytes q;
  Words scales;
};

// `args` has the strides of its outputs, and `x` is dense.
Quantized quantized_tokens(const QuantizeFp8Args& args, const Floats& x,
                           const std::vector<std::int32_t>& labels = {});
// `x_scales` is empty unless the input is E4M3.
Quantized quantized_blocks(const QuantizeFp8BlocksArgs& args, const Floats& x, const Floats& x_scales = {});

}  // namespace ingot::bench::fp8
