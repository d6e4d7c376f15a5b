// FP4 data: two E2M1 values to a byte along a row, the first in the low half, and a byte of scale for each
// block.
#pragma once

#include <cstdint>

#include "ingot/export.h"

namespace ingot {

enum class Fp4Format {
  nvfp4 = 0,  // blocks of 16, with E4M3 scales whose sign is ignored
  mxfp4 = 1,  // blocks of 32, with UE8M0 scales
};

// Arrays of the same length can be in different layouts, so there is no default. docs/quantize.md
// gives the offsets.
enum class Fp4ScaleLayout {
  unstated = 0,
  tiles_128x4 = 1,  // what Blackwell's tensor cores read
  tiles_8x4 = 2,
  linear = 3,  // row by row, as checkpoints hold them
};

// The length of the scales of `rows` rows of `k` values, padding included. Throws Error(invalid_argument).
[[nodiscard]] INGOT_API std::int64_t fp4_scale_bytes(Fp4Format format, Fp4ScaleLayout layout,
                                                     std::int64_t rows, std::int64_t k);

}  // namespace ingot
