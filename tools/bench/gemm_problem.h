// A grouped GEMM on random operands with NaN padding, and its float64 reference, all on the device.
#pragma once

#include "ingot/grouped_fp8_gemm.h"
#include "tools/bench/expert_routing.h"
#include "tools/bench/gpu.h"

namespace ingot::bench {

struct Verdict {
  std::uint64_t wrong_elements = 0;
  std::uint64_t written_padding = 0;
  double relative_error = 0;

  [[nodiscard]] bool correct() const;
};

// All but the pointers and strides.
GroupedFp8GemmArgs arguments_of(const GemmShape& shape);

class GemmProblem {
 public:
  GemmProblem(Gpu& gpu, const GemmShape& shape, const std::vector<std::int32_t>& labels,
              ScaleLayout scale_layout, std::uint64_t seed);

  // With no epilogue, whatever the shape says.
  [[nodiscard]] const GroupedFp8GemmArgs& arguments() const { return arguments_; }
  // One for each row, in any layout.
  [[nodiscard]] const std::int32_t* labels() const { return labels_.data<std::int32_t>(); }

  // Call before each run that check() is to judge.
  void poison_output() const;
  [[nodiscard]] Verdict check() const;

  // The least that a call must do: active experts' weights, and real rows in and out.
  [[nodiscard]] std::size_t bytes_moved() const;
  [[nodiscard]] double operations() const;

 private:
  Gpu& gpu_;
  GemmShape shape_;
  std::int64_t active_experts_;
  Buffer labels_;
  Buffer indices_;
  Buffer a_;
  Buffer b_;
  Buffer a_scales_;
  Buffer b_scales_;
  Buffer out_;
  Buffer expected_;
  GroupedFp8GemmArgs arguments_;
};

}  // namespace ingot::bench
