// What a tcgen05.mma asks for, and what it does to one block's tensor memory.
#pragma once

#include "tests/emulator/matrix.h"

namespace ingot::emulator {

struct Scales {
  Columns columns;  // a row's word is in lane row % 32 of column row / 32
  u32 first_byte = 0;
};

// Only dense, K-major operands of one type, into FP32, with 128 rows for each block.
struct Mma {
  // `kind` is f16 for BF16 too, and `scale_block` is 0 without scales. Throws Fault.
  Mma(Element kind, u32 scale_block, u32 blocks, u32 descriptor);

  // The operands' rows, as read_matrix() gives them.
  void run(TensorMemory& memory, std::span<const u8> a, std::span<const u8> b) const;

  Element element;
  u32 block;  // the values that share a scale
  bool scaled;
  bool ue4m3_scales = false;
  bool accumulates = false;
  Columns sums;
  Scales a_scales;
  Scales b_scales;
};

}  // namespace ingot::emulator
