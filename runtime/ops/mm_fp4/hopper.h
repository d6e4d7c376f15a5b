// The designs for Hopper, which decode FP4 in registers.
#pragma once

#include "runtime/ops/mm_fp4/problem.h"

namespace ingot::ops::mm_fp4 {

class FewRows {
 public:
  FewRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params, const Launch& launch);

  [[nodiscard]] static Demands demands() { return {Form::whole_runs, Form::whole_runs}; }
  void launch(const Operands& operands, const Launch& launch) const;

 private:
  const Kernel* kernel_;
  kernels::mm_fp4::Sizes sizes_;
  Grid grid_;
};

class ManyRows {
 public:
  ManyRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params, const Launch& launch);

  [[nodiscard]] Demands demands() const;
  void launch(const Converted& operands, const Launch& launch) const;

 private:
  [[nodiscard]] u64 arrival_bytes() const { return ceil_div<u64>(u64{arrivals_} * 4, 256) * 256; }

  RoutedCall call_;
  kernels::mm_fp4::Sizes sizes_;
  LaunchParams params_;
  kernels::mm_fp4::Sharing sharing_{};
  u32 shared_tiles_ = 0;
  u32 arrivals_ = 0;
};

}  // namespace ingot::ops::mm_fp4
