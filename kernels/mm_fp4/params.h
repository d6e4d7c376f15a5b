// The arguments of the FP4 GEMM's Hopper programs, and of its helpers. Host and device both compile this
// file.
#pragma once

#include "kernels/gemm/fp4_operands.h"

namespace ingot::kernels::mm_fp4 {

using gemm::kSlab, gemm::Operand, gemm::Output, gemm::Sharing, gemm::Sizes;

struct FewRowsParams {
  Operand a;
  Operand b;
  Output d;
  Sizes sizes;
};

// The operands' boxes are a slab of a tile's rows, not swizzled.
struct SomeRowsParams {
  gemm::ScaledOperand tokens;
  gemm::ScaledOperand weights;
  Output d;
  Sizes sizes;
  Operand a;  // the same, for prefetching
  Operand b;
};

struct ManyRowsParams {
  TensorMap tokens;    // expanded for registers: (64, m, K in slabs * 2) of 16 bits; box 64 x TILE_M x 2
  TensorMap weights;   // (k / 2, n, 1) bytes, not swizzled; box 64 x TILE_N
  const u8* b_scales;  // 128x4
  Output d;
  Sizes sizes;
  Sharing sharing;
  float* partials;  // a tile of sums for each pair of a block and a shared tile, at the sum of their numbers
  u32* arrivals;    // zero at the start; one for each consumer warpgroup of each shared tile
  Operand a;        // as the caller gave them, for mend_columns()
  Operand b;
};

// To 16-bit values. In the order for registers, rows are padded with zeros to whole slabs.
struct ExpandParams {
  Operand from;
  u8* to;
  u64 to_row_bytes;
  u32 rows;
  u32 k;
  bool mx;
  bool fp16;
  bool for_registers;
  u32* cleared;
  u32 cleared_words;
};

// To rows that start on 16 bytes, and to 128x4 scales padded with zeros. Either may be null, and is then left
// out.
struct AlignParams {
  Operand from;
  u8* data;
  u64 row_bytes;
  u8* scales;
  u32 rows;
  u32 k;
};

}  // namespace ingot::kernels::mm_fp4
