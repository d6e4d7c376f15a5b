// An FP4 GEMM with random operands, and its product in double precision, independently of any kernel.
#pragma once

#include <optional>

#include "ingot/mm_fp4.h"
#include "tools/bench/gpu.h"

namespace ingot::test {

struct Fp4Spec {
  std::int64_t m = 1;
  std::int64_t n = 128;
  std::int64_t k = 128;
  Fp4Format format = Fp4Format::nvfp4;
  Activations activations = Activations::fp4;
  Fp4ScaleLayout a_layout = Fp4ScaleLayout::tiles_128x4;
  Fp4ScaleLayout b_layout = Fp4ScaleLayout::tiles_128x4;
  InputType output_type = InputType::bf16;
  std::optional<float> alpha = 0.0123F;
  bool padded_rows = false;
  bool every_scale = false;  // each row has its own, from all finite E4M3, or from 2^-20 to 2^10
  // Of MXFP4 weights, for FP16 activations: some blocks and some rows have any scale, and some blocks are
  // zeros.
  bool far_scales = false;
  bool nan_scales = false;  // in a few blocks of each FP4 operand
  std::uint32_t seed = 1;
};

// All padding holds NaN, and so does the workspace before each call.
class Fp4Problem {
 public:
  Fp4Problem(const bench::Gpu& gpu, const Fp4Spec& spec);

  // With a workspace of that size, and a poisoned output. Valid until the next call.
  [[nodiscard]] MmFp4Args fresh_args(std::int64_t workspace_bytes);

  // Waits for the stream. Empty if the output is right and nothing around it, or past the workspace, was
  // written.
  [[nodiscard]] std::string fault() const;
  [[nodiscard]] std::vector<std::uint16_t> output() const { return d_.download<std::uint16_t>(); }

  MmFp4Args args;  // with no workspace

 private:
  struct Rows {
    std::vector<double> values;
    std::vector<std::uint8_t> data;
    std::vector<std::uint8_t> scales;
    std::int64_t row_bytes = 0;
  };

  static Rows random_rows(const Fp4Spec& spec, bool weights);
  Fp4Problem(const bench::Gpu& gpu, const Fp4Spec& spec, const Rows& a, const Rows& b);

  const bench::Gpu& gpu_;
  bench::Buffer a_;
  bench::Buffer a_scales_;
  bench::Buffer b_;
  bench::Buffer b_scales_;
  bench::Buffer alpha_;
  bench::Buffer d_;
  std::optional<bench::Buffer> workspace_;
  std::vector<double> sums_;
  std::vector<double> magnitudes_;
};

}  // namespace ingot::test
