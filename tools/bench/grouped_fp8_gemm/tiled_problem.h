// A grouped GEMM of any size, whose operands repeat those of a small GemmProblem.
#pragma once

#include "runtime/inspect/shape_file.h"
#include "tools/bench/grouped_fp8_gemm/labels.h"
#include "tools/bench/grouped_fp8_gemm/problem.h"
#include "tools/bench/tiled_output.h"

namespace ingot::bench {

// Without valid_rows, every row is live and the call gets no hint.
GemmShape gemm_shape_of(const Shape& shape);

// All but the pointers and strides.
GroupedFp8GemmArgs arguments_of(const GemmShape& shape);

// The scales of padding rows are NaN.
class TiledGemmProblem {
 public:
  TiledGemmProblem(Gpu& gpu, const GemmShape& shape, const Labels& row_labels, ScaleLayout scale_layout,
                   std::uint64_t seed);

  const Buffer labels;  // one for each row, in any layout
  const TiledOutput output;
  GroupedFp8GemmArgs args;  // with no epilogue, whatever the shape says

 private:
  TiledGemmProblem(Gpu& gpu, const GemmShape& shape, const Labels& row_labels, ScaleLayout scale_layout,
                   const GemmProblem& tile);

  Buffer indices_;
  Buffer a_;
  Buffer b_;
  Buffer a_scales_;
  Buffer b_scales_;
};

}  // namespace ingot::bench
