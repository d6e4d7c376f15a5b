// The designs for Hopper, which decode FP4 in registers.
#pragma once

#include "runtime/ops/mm_fp4/stream_k.h"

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

class SomeRows {
 public:
  SomeRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params, const Launch& launch);

  [[nodiscard]] static Demands demands() { return {Form::tiled, Form::tiled}; }
  void launch(const Operands& operands, const Launch& launch) const;

 private:
  RoutedCall call_;
  kernels::mm_fp4::Sizes sizes_;
  LaunchParams params_;
};

class ManyRows {
 public:
  ManyRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params, const Launch& launch);

  [[nodiscard]] Demands demands() const;
  void launch(const Converted& operands, const Launch& launch) const;

 private:
  RoutedCall call_;
  kernels::mm_fp4::Sizes sizes_;
  LaunchParams params_;
  StreamKPlan plan_;
  u32 arrivals_ = 0;
};

}  // namespace ingot::ops::mm_fp4
