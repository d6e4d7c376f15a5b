// What the parameter structs of FP4 products are made of. Host and device both compile this file.
#pragma once

#include "kernels/common/fp4_scales.h"

namespace ingot::kernels::gemm {

// Hopper's programs go along K in slabs, of which each lane of a quad decodes 32 values.
constexpr u32 kSlab = 128;

struct Operand {
  const u8* data;
  u64 row_bytes;
  const u8* scales;  // null for 16-bit values
  Fp4ScaleMap map;
};

struct Output {
  u8* data;
  u64 row_bytes;
  const float* alpha;  // may be null
  bool fp16;
};

struct Sizes {
  u32 m;
  u32 n;
  u32 k;
};

// Stream-K. Blocks take whole tiles in turn while there is one for each. The slabs of the other tiles, laid
// end to end, are cut into a run for each of the first `blocks`. No run is longer than a tile, so it touches
// two at most.
struct Sharing {
  u32 whole_tiles;
  u32 slabs;
  u32 blocks;

  [[nodiscard]] constexpr u32 first_slab_of(u32 block) const {
    return block < blocks ? block * slabs / blocks : slabs;
  }
  [[nodiscard]] constexpr u32 block_of(u32 slab) const { return ((slab + 1) * blocks - 1) / slabs; }
};

// A stage of Blackwell's pipeline holds this much of K: one line of the 128-byte swizzle.
constexpr u32 kStageK = 256;
// The rows whose scales lie together in the 128x4 layout.
constexpr u32 kPanelRows = 128;
// A tile of swap-AB takes a whole panel of the weights, or at most so many rows from anywhere.
constexpr u32 kWidestNarrowTile = 112;

struct ScaledOperand {
  TensorMap values;  // (k / 2, rows, 1) bytes; a box is a stage of one block's rows
  const u8* scales;  // 128x4
};

}  // namespace ingot::kernels::gemm
