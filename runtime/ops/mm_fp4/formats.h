// Checks of FP4 formats and scale layouts. These throw Error(invalid_argument), naming the argument.
#pragma once

#include <string_view>

#include "ingot/fp4.h"
#include "kernels/common/fp4_scales.h"
#include "runtime/engine/overlap.h"

namespace ingot::ops::mm_fp4 {

// k is not negative, and below 2^31.
void check_whole_blocks(Fp4Format format, std::int64_t k);

kernels::Fp4ScaleMap checked_scale_map(std::string_view name, Fp4Format format, Fp4ScaleLayout layout,
                                       std::int64_t k);

constexpr Footprint footprint_of(const kernels::Fp4ScaleMap& map, kernels::u32 rows,
                                 kernels::u32 groups = 1) {
  return {static_cast<std::int64_t>(map.bytes(rows) * groups)};
}

// Says which layout or format a wrong length would suit.
void check_scale_bytes(std::string_view name, std::int64_t bytes, Fp4Format format,
                       const kernels::Fp4ScaleMap& map, std::int64_t rows);

}  // namespace ingot::ops::mm_fp4
