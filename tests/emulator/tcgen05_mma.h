// What a tcgen05.mma asks for, and what it does to one block's tensor memory.
#pragma once

#include "tests/emulator/matrix.h"

namespace ingot::emulator {

// A row's first word is in lane row % 32 of column row / 32. Its scales may run on into further words.
struct Scales {
  Scales() = default;
  Scales(u32 rows, u32 per_row, u32 from_byte);

  u32 first_byte = 0;
  u32 word_stride = 0;  // in columns
  Columns columns;
};

// Only dense, K-major operands of one type, into FP32, with 128 rows for each block.
struct Mma {
  // `kind` is f16 for BF16 too, and `scale_block` is 0 without scales. Throws Fault.
  Mma(Element kind, u32 scale_block, u32 blocks, u32 descriptor, u32 target);

  // The operands' rows, as read_matrix() gives them.
  void run(TensorMemory& memory, std::span<const u8> a, std::span<const u8> b) const;

  Element element;
  u32 length;  // K
  u32 row_bytes;
  u32 block;  // the values that share a scale
  bool scaled;
  bool ue4m3_scales = false;
  bool accumulates = false;
  Columns sums;
  Scales a_scales;
  Scales b_scales;
};

}  // namespace ingot::emulator
