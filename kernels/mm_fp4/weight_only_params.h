// The arguments of Blackwell's programs for 16-bit tokens. Host and device both compile this file.
#pragma once

#include "kernels/mm_fp4/params.h"

namespace ingot::kernels::mm_fp4 {

struct WeightOnlyParams {
  TensorMap tokens;   // (k, m, 1) of 16 bits; box 64 x token_rows / 2
  TensorMap weights;  // (k / 2, n, 1) bytes, with the 64-byte swizzle; box 64 x 128
  Operand a;
  Operand b;  // with 128x4 scales
  Output d;
  Sizes sizes;
  u32 token_rows;   // of a tile: a multiple of 32 that gives as many tiles as TILE_M would
  Sharing sharing;  // among clusters
  float* partials;  // a tile of sums for each cluster and tile that it shares, at the sum of their numbers
  u32* arrivals;    // zero at the start; one for each 32 columns of each shared tile
};

struct ClearParams {
  u32* words;
  u32 count;
};

}  // namespace ingot::kernels::mm_fp4
