// The layouts of FP4 scales. The checks throw Error(invalid_argument), naming the argument.
#pragma once

#include <string_view>

#include "ingot/fp4.h"
#include "kernels/common/fp4_scales.h"

namespace ingot::ops {

constexpr kernels::u32 block_of(Fp4Format format) { return kernels::fp4_block(format == Fp4Format::mxfp4); }

constexpr kernels::Fp4ScaleMap scale_map(Fp4Format format, Fp4ScaleLayout layout, std::int64_t k) {
  return {static_cast<kernels::Fp4Layout>(layout), static_cast<kernels::u32>(k / block_of(format))};
}

// In both, k is not negative, and below 2^31.
void check_whole_blocks(Fp4Format format, std::int64_t k);
kernels::Fp4ScaleMap checked_scale_map(std::string_view name, Fp4Format format, Fp4ScaleLayout layout,
                                       std::int64_t k);

// Says which layout or format a wrong length would suit.
void check_fp4_scales(std::string_view layout_name, std::string_view bytes_name, Fp4Format format,
                      Fp4ScaleLayout layout, std::int64_t rows, std::int64_t k, std::int64_t bytes);

}  // namespace ingot::ops
