// A dense layer, on weights as a checkpoint has them or packed. It can first add a residual to its input and
// apply RMSNorm. With X rounding to the input's type:
//
//   r = X(x + residual)
//   y = X(r * rsqrt(mean(r^2) + eps) * (weight_bias + gamma)), or x if there is no gamma
//   out = y weight^T + bias
//
// Sums are in FP32, in a fixed order. A row whose mean of squares is not finite becomes NaN, which
// Runtime::check() reports. Each function throws Error before launching anything.
#pragma once

#include "ingot/moe_block.h"

namespace ingot {

// What each scale of E4M3 weights is for: 128 x 128 of them, a row, or all.
enum class WeightScaling { block = 0, channel = 1, tensor = 2 };

struct LinearNorm {
  const void* gamma = nullptr;     //: type[k]; aligned 16; optional
  const void* residual = nullptr;  //: type[m, k]; aligned 16; optional  // these three need `gamma`
  void* residual_out = nullptr;    //: type[m, k]; aligned 16; optional  // r
  void* norm_out = nullptr;        //: type[m, k]; aligned 16; optional  // y
  float eps = 1e-6F;
  float weight_bias = 0;
};

// For E4M3 weights, y is quantised as quantize_fp8() does, unless x comes so.
struct LinearArgs {
  //: empty if m == 0
  //: x_type = x_in_fp8 ? number_of(e4m3) : number_of(type)
  //: scale_rows = scaling is block ? ceil(n / 128) : scaling is channel ? n : 1
  //: scale_columns = scaling is block ? ceil(k / 128) : 1

  std::int64_t m = 0;  //: 0..2^24
  std::int64_t n = 0;  //: 1..2^20
  std::int64_t k = 0;  //: 16..2^15 by 16

  const void* x = nullptr;       //: x_type[m, k]; aligned 16; stride x_row_stride
  const void* weight = nullptr;  //: weight_type[n, k]; aligned 16
  void* out = nullptr;           //: out_type[m, n]; stride out_row_stride
  //: [scale_rows, scale_columns]; only if weight_type is e4m3
  const float* weight_scales = nullptr;
  const void* bias = nullptr;  //: type[n]; optional
  LinearNorm norm{};

  InputType type = InputType::bf16;         //: bf16 or fp16
  InputType weight_type = InputType::bf16;  //: bf16, fp16 or e4m3  // `type`, or E4M3 for BF16
  InputType out_type = InputType::bf16;     //: bf16, fp16 or fp32  // `type`, or FP32
  std::int64_t x_row_stride = 0;
  std::int64_t out_row_stride = 0;

  // For E4M3 weights, and with no norm.
  bool x_in_fp8 = false;
  const float* x_scales = nullptr;  //: [m, ceil(k / 128)]; only if x_in_fp8

  // A promise that no kernel that may still be running writes the weights or their scales. With
  // `Launch::pdl`, they then load while the kernel before is at work.
  bool constant_weights = false;
  bool batch_invariant = false;  // a row gets the same bits in a batch of any size, at any position

  void* workspace = nullptr;  //: bytes[workspace_bytes]; aligned 256; optional if workspace_bytes == 0
  std::int64_t workspace_bytes = 0;

  WeightScaling scaling = WeightScaling::block;  // for `channel`, n is a multiple of 16
};

// Enqueues one kernel for a few rows. For more, a norm or quantising takes one of its own.
INGOT_API void linear(Runtime& runtime, const LinearArgs& args, const Launch& launch = {});

// From the sizes, the types, and which pointers are null. What is enough for a batch is enough for a smaller
// one.
[[nodiscard]] INGOT_API std::int64_t linear_workspace_bytes(const LinearArgs& args);

// A layer's weights and any bias, in any format of moe_block(). Fill it in once, and give the same to
// linear_pack() and to packed_linear(). The order of the bytes may change with any version, so do not store
// them.
struct PackedMatrix {
  WeightFormat weights = WeightFormat::fp8_block;
  InputType type = InputType::bf16;  //: bf16 or fp16  // of the input and the output

  std::int64_t n = 0;           //: 32..2^20 by 32
  std::int64_t k = 0;           //: 32..2^15 by 32
  std::int64_t group_size = 0;  //: 0..2^20 by 32  // only for fp8_block and int4
  bool biased = false;

  void* data = nullptr;         //: bytes[data_bytes]; aligned 32; written if packing
  std::int64_t data_bytes = 0;  // as packed_matrix_bytes() gives

  // MXFP4 and NVFP4 with no bias run on the programs of mm_fp4(), which take one factor for all rows. Set
  // this if there are more.
  bool several_factors = false;
};

[[nodiscard]] INGOT_API std::int64_t packed_matrix_bytes(const PackedMatrix& matrix);

struct LinearPackArgs {
  //: empty if false; packing = true

  PackedMatrix packed{};
  //: experts = 1; rows = n; columns = k
  ExpertMatrices matrix{};
  std::int64_t block_rows = 1;  //: 1..2^20  // that share a scale
};

// As moe_pack().
INGOT_API void linear_pack(Runtime& runtime, const LinearPackArgs& args, const Launch& launch = {});

// The input stays in 16 bits. The fields are as in LinearArgs. For the programs of mm_fp4(), the rows of
// `out` are aligned to 16 bytes, and neither `x` nor `out` has over 2^35 values.
struct PackedLinearArgs {
  //: empty if m == 0; packing = false

  std::int64_t m = 0;       //: 0..2^24
  const void* x = nullptr;  //: type[m, k]; aligned 16; stride x_row_stride
  void* out = nullptr;      //: type[m, n]; stride out_row_stride
  PackedMatrix packed{};
  LinearNorm norm{};

  std::int64_t x_row_stride = 0;
  std::int64_t out_row_stride = 0;
  bool constant_weights = false;
  bool batch_invariant = false;
  void* workspace = nullptr;  //: bytes[workspace_bytes]; aligned 256; optional if workspace_bytes == 0
  std::int64_t workspace_bytes = 0;
};

// It is routed as the operator linear, with packed=on or fp4.
INGOT_API void packed_linear(Runtime& runtime, const PackedLinearArgs& args, const Launch& launch = {});

// As linear_workspace_bytes(), plus any mm_fp4_workspace_bytes(), which can be more for a smaller batch.
[[nodiscard]] INGOT_API std::int64_t packed_linear_workspace_bytes(Runtime& runtime,
                                                                   const PackedLinearArgs& args,
                                                                   const Launch& launch = {});

}  // namespace ingot
