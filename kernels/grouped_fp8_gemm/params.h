// The first argument of every grouped FP8 GEMM program. Host and device both compile this file.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::grouped_fp8_gemm {

// One scale covers this many elements along K, and this many weight rows.
constexpr u32 kScaleBlock = 128;

// The box of the output's tensor map: one warp's rows by one swizzle span.
constexpr u32 kStoreRows = 16;
constexpr u32 kStoreColumns = 64;

// Bits of the status word.
constexpr u32 kLabelOutOfRange = 1;
constexpr u32 kLabelMisplaced = 2;

// Along which index the activations' scales come in runs of four that are aligned to 16 bytes.
enum class ScaleRuns : u32 { kNone, kAlongM, kAlongK };

// What Params::labels holds: each row's expert, each expert's count of rows, or each expert's first row.
enum class Layout : u32 { kContiguous, kMasked, kIndptr };

// An array of scale words: FP32, or four UE8M0 codes each.
template <class Word>
struct ScaleArray {
  Word* words;
  // For the rows of A and D this is 0 but in the masked layout, where it makes up for a row's index
  // counting the rows of earlier groups.
  i64 expert_stride;
  u32 row_stride;  // for B, of 128 rows
  u32 word_stride;

  constexpr Word* row(u32 expert, u32 index) const {
    return words + (expert * expert_stride + static_cast<i64>(u64{index} * row_stride));
  }
};

struct Params {
  TensorMap a;  // (k, m, 1) bytes; box 128 x A_BOX_ROWS
  TensorMap b;  // (k, n, groups) bytes; box 128 x min(TILE_N, 128)
  union {
    TensorMap d;       // for programs with TMA_STORE: (n, m, 1) BF16; box kStoreColumns x kStoreRows
    TensorMap a_tall;  // for those with A_TALL_ROWS: as `a`, with a box of that many rows
  };
  const i32* labels;
  u32* status;  // may be null
  u8* out;
  u64 out_row_bytes;
  ScaleArray<const u32> a_scales;
  ScaleArray<const u32> b_scales;
  ScaleArray<u32> out_scales;  // only for SwiGLU
  u32 m;
  u32 n;
  u32 k_blocks;
  u32 groups;
  u32 alignment;  // in the masked layout, the rows of a group
  Layout layout;
  u32 label_count;
  u32 packed;       // whether the scales are UE8M0
  u32 scale_words;  // in a row
  ScaleRuns a_scale_runs;
  u32 b_scale_row_step;  // between single rows of B, if each has words of its own; else 0
  u32 most_rows;         // that a count or an offset may give
};

}  // namespace ingot::kernels::grouped_fp8_gemm
