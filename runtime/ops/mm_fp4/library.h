// The design that calls cuBLASLt or cuDNN: on operands expanded to 16 bits, or on FP4 as it is.
#pragma once

#include "kernels/mm_fp4/library_params.h"
#include "runtime/ops/mm_fp4/problem.h"

namespace ingot::ops::mm_fp4 {

class LibraryMatmul {
 public:
  // Plans the shape if it is new. Throws Error(no_route) with the library's reason if it cannot run it.
  LibraryMatmul(const RoutedCall& call, const Operator& op, const Problem& problem,
                const LaunchParams& params, const Launch& launch);

  [[nodiscard]] Demands demands() const { return demands_; }
  void launch(const Converted& operands, const Launch& launch) const;

 private:
  const Driver* driver_;
  const vendor::MatmulPlan* plan_ = nullptr;
  Demands demands_{};
  kernels::mm_fp4::Sizes sizes_;
  const Kernel* narrow_;
  Grid narrow_grid_{1};
  // It has rows if the library leaves FP32 sums in the scratch, after its own workspace.
  kernels::mm_fp4::NarrowParams narrow_params_{};
  u64 sums_offset_ = 0;
  const Kernel* mend_ = nullptr;
  Grid mend_grid_;
};

}  // namespace ingot::ops::mm_fp4
