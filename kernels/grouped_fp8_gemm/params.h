// The one argument of every grouped FP8 GEMM program. Host and device both compile this file.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::grouped_fp8_gemm {

// One scale covers this many elements along K, and this many weight rows.
constexpr u32 kScaleBlock = 128;

// The box of the output's tensor map: one warp's rows by one swizzle span.
constexpr u32 kStoreRows = 16;
constexpr u32 kStoreColumns = 64;

constexpr u32 kTallBoxRows = 32;

// Bits of the status word.
constexpr u32 kLabelOutOfRange = 1;
constexpr u32 kLabelMisplaced = 2;

// Along which index the activations' scales come in runs of four that are aligned to 16 bytes.
enum class ScaleRuns : u32 { kNone, kAlongM, kAlongK };

struct Params {
  TensorMap a;  // (k, m, 1) bytes; box 128 x A_BOX_ROWS
  TensorMap b;  // (k, n, groups) bytes; box 128 x TILE_N
  union {
    TensorMap d;       // for programs with STORE_BUFFERS: (n, m, 1) BF16; box kStoreColumns x kStoreRows
    TensorMap a_tall;  // for the others: as `a`, with a box of kTallBoxRows
  };
  const i32* labels;
  u32* status;  // may be null
  const float* a_scales;
  const float* b_scales;
  u16* out;
  // Strides count elements.
  u32 out_row_stride;
  u32 a_scale_row_stride;
  u32 a_scale_k_stride;
  u32 b_scale_group_stride;
  u32 b_scale_n_stride;
  u32 b_scale_k_stride;
  u32 m;
  u32 n;
  u32 k_blocks;
  u32 groups;
  u32 alignment;
  ScaleRuns a_scale_runs;
};

}  // namespace ingot::kernels::grouped_fp8_gemm
