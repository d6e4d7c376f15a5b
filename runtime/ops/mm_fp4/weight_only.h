// The design for 16-bit activations on Blackwell and Rubin, which decodes the weights into tensor memory.
#pragma once

#include "runtime/ops/mm_fp4/stream_k.h"

namespace ingot::ops::mm_fp4 {

class WeightOnly {
 public:
  WeightOnly(const RoutedCall& call, const Operator& op, const Problem& problem, const LaunchParams& params,
             const Launch& launch);

  [[nodiscard]] Demands demands() const { return {Form::whole_runs, Form::tiled, false, scratch_bytes_}; }
  void launch(const Operands& operands, const Launch& launch) const;

 private:
  RoutedCall call_;
  kernels::mm_fp4::Sizes sizes_;
  StreamKPlan plan_;
  u32 token_rows_;
  u32 arrivals_;
  u64 scratch_bytes_;
  const Kernel* clear_ = nullptr;  // if tiles are shared
};

}  // namespace ingot::ops::mm_fp4
