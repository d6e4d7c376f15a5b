// An FP4 GEMM with random operands, and its product in double precision, independently of any kernel.
#pragma once

#include <optional>

#include "ingot/mm_fp4.h"
#include "tools/bench/gpu.h"
#include "tools/bench/kernels/params.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench {

using kernels::bench::Expected;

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
  bool normal = false;  // quantised normal values whose deviation differs from row to row, in place of all
                        // codes equally
};

// NVFP4's global scale puts a tensor's scales near the top of E4M3's range.
inline float global_scale_for_normal_values(Fp4Format format) { return format == Fp4Format::nvfp4 ? 256 : 1; }

// All padding holds NaN, and so does the workspace before each call.
class Fp4Problem {
 public:
  struct Rows {
    std::vector<double> values;
    Bytes data;
    Bytes scales;
    std::int64_t row_bytes = 0;
  };

  Fp4Problem(const Gpu& gpu, const Fp4Spec& spec);

  // With a workspace of that size, and a poisoned output. Valid until the next call.
  [[nodiscard]] MmFp4Args fresh_args(std::int64_t workspace_bytes);

  // Waits for the stream. Empty if the output is right and nothing around it, or past the workspace, was
  // written.
  [[nodiscard]] std::string fault() const;
  [[nodiscard]] std::vector<std::uint16_t> output() const { return d_.download<std::uint16_t>(); }

  [[nodiscard]] const Rows& a() const { return a_rows_; }
  [[nodiscard]] const Rows& b() const { return b_rows_; }
  [[nodiscard]] float alpha() const { return alpha_value_; }
  [[nodiscard]] const std::vector<Expected>& expected() const { return expected_; }

  MmFp4Args args;  // with no workspace

 private:
  static Rows random_rows(const Fp4Spec& spec, bool weights);

  const Gpu& gpu_;
  Rows a_rows_;
  Rows b_rows_;
  float alpha_value_;
  Buffer a_;
  Buffer a_scales_;
  Buffer b_;
  Buffer b_scales_;
  Buffer alpha_;
  Buffer d_;
  std::optional<Buffer> workspace_;
  std::vector<Expected> expected_;
};

}  // namespace ingot::bench
