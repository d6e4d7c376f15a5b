// The designs for Blackwell and Rubin, whose tensor cores take FP4 and its scales as they are.
#pragma once

#include "runtime/ops/mm_fp4/problem.h"

namespace ingot::ops::mm_fp4 {

class BlockScaled {
 public:
  BlockScaled(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
              const Launch& launch);

  [[nodiscard]] static Demands demands() { return {Form::tiled, Form::tiled}; }
  void launch(const Operands& operands, const Launch& launch) const;

 private:
  RoutedCall call_;
  kernels::mm_fp4::Sizes sizes_;
  u32 token_rows_;
  u32 weight_rows_ = kernels::gemm::kPanelRows;
  u32 split_bits_ = 0;
};

}  // namespace ingot::ops::mm_fp4
