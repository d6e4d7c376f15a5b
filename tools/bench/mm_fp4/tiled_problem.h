// An FP4 GEMM of any size, whose operands repeat those of a small Fp4Problem.
#pragma once

#include "runtime/inspect/shape_file.h"
#include "tools/bench/mm_fp4/problem.h"
#include "tools/bench/tiled_output.h"

namespace ingot::bench {

// All but the pointers and the workspace. Rows are dense, and scales are in the 128x4 layout.
MmFp4Args fp4_arguments_of(const Shape& shape);

class TiledFp4Problem {
 public:
  // `sizes` is from fp4_arguments_of().
  TiledFp4Problem(Gpu& gpu, const MmFp4Args& sizes, std::uint64_t seed);

  [[nodiscard]] MmFp4Args arguments(const Buffer& workspace) const;

  const TiledOutput output;

 private:
  struct Matrix {
    Matrix(const Gpu& gpu, const Fp4Operand& operand, std::int64_t rows, const Fp4Problem::Rows& tile);

    Buffer data;
    Buffer scales;
  };

  TiledFp4Problem(Gpu& gpu, const MmFp4Args& sizes, const Fp4Problem& tile);

  MmFp4Args sizes_;
  Matrix a_;
  Matrix b_;
  Buffer alpha_;
};

}  // namespace ingot::bench
