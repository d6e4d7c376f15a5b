// The arguments of the FP4 GEMM's Blackwell programs. Host and device both compile this file.
#pragma once

#include "kernels/mm_fp4/params.h"

namespace ingot::kernels::mm_fp4 {

using gemm::kPanelRows, gemm::kStageK, gemm::kWidestNarrowTile, gemm::ScaledOperand;

struct BlockScaledParams {
  ScaledOperand tokens;
  ScaledOperand weights;
  Output d;
  Sizes sizes;
  // For swap-AB:
  u32 token_rows;   // of the tokens' box: a multiple of 16
  u32 weight_rows;  // of the weights' box: a panel, or up to kWidestNarrowTile
  u32 split_bits;   // the 2^this blocks of a cluster share a tile, and each has at least one stage of its K
};

}  // namespace ingot::kernels::mm_fp4
