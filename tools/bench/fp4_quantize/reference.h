// FP4 quantising on the host, from the definitions and independently of any kernel.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "ingot/fp4.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench::fp4 {

inline constexpr Magnitudes kTestValues = {.block = 16, .lowest = -16, .binades = 26};

inline std::size_t block_of(Fp4Format format) { return format == Fp4Format::mxfp4 ? 32 : 16; }

struct Quantized {
  Bytes q;
  Bytes scales;
};

// Dense, with linear scales.
Quantized quantized(Fp4Format format, std::span<const float> x, float global_scale);
Quantized quantized_to_mxfp8(std::span<const float> x);
// `factor` is the reciprocal of the global scale.
Floats dequantized(Fp4Format format, const Quantized& coded, float factor, InputType type);

float e2m1_value(unsigned code);
float scale_value(Fp4Format format, unsigned code);

// Linear scales in a layout, with `padding` wherever there is none.
Bytes laid_out(Fp4ScaleLayout layout, std::span<const std::uint8_t> linear, std::size_t columns,
               std::uint8_t padding = 0);

}  // namespace ingot::bench::fp4
