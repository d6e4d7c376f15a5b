// A dense layer for the few rows of a decode step, on weights as a checkpoint has them. In the same kernel it
// can add a residual to its input and apply RMSNorm. With X rounding to the input's type:
//
//   r = X(x + residual)
//   y = X(r * rsqrt(mean(r^2) + eps) * (weight_bias + gamma)), or x if there is no gamma
//   out = y weight^T + bias
//
// For E4M3 weights, y is quantised as quantize_fp8() does. Sums are in FP32. The weights are read once for
// each eight rows, so a GEMM is faster for more than about 16.
#pragma once

#include "ingot/input_type.h"
#include "ingot/runtime.h"
#include "ingot/scales.h"

namespace ingot {

struct LinearArgs {
  //: empty if m == 0

  std::int64_t m = 0;  //: 0..2^24
  std::int64_t n = 0;  //: 1..2^20
  std::int64_t k = 0;  //: 16..2^15 by 16

  const void* x = nullptr;       //: type[m, k]; aligned 16; stride x_row_stride
  const void* weight = nullptr;  //: weight_type[n, k]; aligned 16
  void* out = nullptr;           //: out_type[m, n]; stride out_row_stride
  //: [ceil(n / 128), ceil(k / 128)]; only if weight_type is e4m3
  const float* weight_scales = nullptr;
  const void* bias = nullptr;  //: type[n]; optional

  const void* gamma = nullptr;     //: type[k]; aligned 16; optional
  const void* residual = nullptr;  //: type[m, k]; aligned 16; optional  // these three need `gamma`
  void* residual_out = nullptr;    //: type[m, k]; aligned 16; optional  // r
  void* norm_out = nullptr;        //: type[m, k]; aligned 16; optional  // y

  InputType type = InputType::bf16;         //: bf16 or fp16
  InputType weight_type = InputType::bf16;  //: bf16, fp16 or e4m3  // `type`, or E4M3 for BF16
  InputType out_type = InputType::bf16;     //: bf16, fp16 or fp32  // `type`, or FP32
  std::int64_t x_row_stride = 0;
  std::int64_t out_row_stride = 0;
  float eps = 1e-6F;
  float weight_bias = 0;

  // A promise that no kernel that may still be running writes the weights or their scales. With
  // `Launch::pdl`, they then load while the kernel before is at work.
  bool constant_weights = false;
};

// Enqueues one kernel. Throws Error before launching anything. A row whose mean of squares is not finite
// becomes NaN, which Runtime::check() reports.
INGOT_API void linear(Runtime& runtime, const LinearArgs& args, const Launch& launch = {});

}  // namespace ingot
