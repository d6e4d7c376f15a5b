// The one argument of each fp8_quantize program. Host and device both compile this file. Strides count
// elements.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::fp8_quantize {

// One scale covers this many elements along K, and this many weight rows.
constexpr u32 kScaleBlock = 128;
constexpr u32 kCodesPerWord = 4;

// A lane holds a slice of a row, which makes one 16-byte store. A team of lanes holds a scale's group.
constexpr u32 kSlice = 16;
constexpr u32 kTeamLanes = kScaleBlock / kSlice;

// The bit of the status word.
constexpr u32 kScaleNotPowerOfTwo = 4;

enum class Input : u32 { kBf16, kFp16, kFp32, kE4M3 };

struct TokenParams {
  const void* x;
  u8* q;
  u32* scales;
  const i32* labels;  // may be null
  u32 x_row_stride;
  u32 q_row_stride;
  u32 scale_row_stride;
  u32 scale_word_stride;
  u32 m;
  u32 k;
  float floor;
  bool power_of_two;
  bool packed;
};

struct BlockParams {
  const void* x;
  const float* x_scales;  // only for E4M3
  u8* q;
  float* scales;
  u32 groups;
  u32 n;
  u32 k;
  Input input;
  float floor;
  bool power_of_two;
};

// Where rows share their scales, a thread stores its word to those that are this far apart.
constexpr u32 kCopyDistance = 16;

// The rows that have threads.
constexpr u32 packing_rows(u32 rows, u32 rows_per_scale) {
  return rows_per_scale == 1 ? rows : ceil_div(rows, kScaleBlock) * kCopyDistance;
}

struct PackParams {
  const u32* scales;  // the bits of FP32
  u32* packed;
  u32* status;  // may be null
  u64 scale_group_stride;
  u64 packed_group_stride;
  u32 scale_row_stride;
  u32 scale_block_stride;
  u32 packed_row_stride;
  u32 packed_word_stride;
  u32 groups;
  u32 rows;
  u32 k_blocks;
  u32 rows_per_scale;
};

}  // namespace ingot::kernels::fp8_quantize
