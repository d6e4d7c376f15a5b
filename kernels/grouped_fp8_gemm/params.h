// The first argument of every grouped FP8 GEMM program. Host and device both compile this file.
#pragma once

#include "kernels/common/gating.h"
#include "kernels/gemm/fp8_operands.h"

namespace ingot::kernels::grouped_fp8_gemm {

using gemm::kLabelMisplaced, gemm::kLabelOutOfRange, gemm::kScaleBlock, gemm::kStoreColumns, gemm::kStoreRows;
using gemm::Layout, gemm::ScaleArray, gemm::ScaleRuns;

struct Params {
  TensorMap a;  // (k, m, 1) bytes; box 128 x A_BOX_ROWS. For Blackwell's gather, (k, m) and 128 x 1
  TensorMap b;  // (k, n, groups) bytes; box 128 x min(tile_n, 128)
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
  u32 tile_n;            // the columns of a tile
  Gating gating;
  gemm::Gather gather;  // only for SwiGLU
};

}  // namespace ingot::kernels::grouped_fp8_gemm
