// Quantising to E4M3, and packing scales: what makes the operands of the FP8 GEMM.
//
// For the elements that share a scale, in FP32:
//   scale = max(amax, amax_floor) / 448
//   q = x / scale, rounded to the nearest E4M3 with ties to even
// A power-of-two scale is that scale, or 1e-10 if that is more, rounded up. A NaN affects only its own
// element; an infinity makes the scale infinite (code 255) and all of its elements NaN.
//
// Each function enqueues one kernel, or none if there are no rows, and throws Error before launching
// anything.
#pragma once

#include <cstdint>

#include "ingot/input_type.h"
#include "ingot/prepared.h"
#include "ingot/runtime.h"
#include "ingot/scales.h"

namespace ingot {

// Activations: one scale for each 128 columns of each row.
struct QuantizeFp8Args {
  //: empty if m == 0
  //: halves = swiglu ? 2 : 1; words = scale_words(scale_format, k)

  std::int64_t m = 0;  // rows, padding included
  std::int64_t k = 0;  // a multiple of 16

  const void* x = nullptr;  //: input_type[m, halves * k]; aligned 16; stride x_row_stride
  void* q = nullptr;        //: e4m3[m, k]; aligned 16; stride q_row_stride
  void* scales = nullptr;   //: scale_format[m, words]; layout scale_layout; stride scale_stride

  InputType input_type = InputType::bf16;  //: bf16, fp16 or fp32
  ScaleFormat scale_format = ScaleFormat::fp32;
  ScaleLayout scale_layout = ScaleLayout::k_major;
  std::int64_t scale_stride = 0;
  std::int64_t x_row_stride = 0;
  std::int64_t q_row_stride = 0;

  float amax_floor = 1e-10F;  // finite, and at least 1e-20
  bool power_of_two = false;  // rounds FP32 scales up, as UE8M0 scales always are
  // x is BF16, the gate and then the up projection, and BF16(up * gate * sigmoid(gate)) is quantised.
  bool swiglu = false;
  // A row whose expert id is -1 is padding, and is neither read nor written.
  const std::int32_t* m_indices = nullptr;  //: [m]; optional
};

INGOT_API void quantize_fp8(Runtime& runtime, const QuantizeFp8Args& args, const Launch& launch = {});

// What a prepared call takes anew at a launch. A null pointer keeps the one that it was prepared with.
struct QuantizeFp8Pointers {
  const void* x = nullptr;
  void* q = nullptr;
  void* scales = nullptr;
  const std::int32_t* m_indices = nullptr;
};

using PreparedQuantizeFp8 = Prepared<QuantizeFp8Pointers>;

// Checks and routes the call, and loads its program. Pointers may be left null until a launch.
[[nodiscard]] INGOT_API PreparedQuantizeFp8 prepare_quantize_fp8(Runtime& runtime,
                                                                 const QuantizeFp8Args& args,
                                                                 const Launch& launch = {});

// Weights: one scale for each 128 x 128. E4M3 input is multiplied by `x_scales` in FP32 and quantised again.
struct QuantizeFp8BlocksArgs {
  //: empty if n == 0

  std::int64_t groups = 1;
  std::int64_t n = 0;  //: 0..2^20
  std::int64_t k = 0;  // a multiple of 16

  const void* x = nullptr;  //: input_type[groups, n, k]; aligned 16
  void* q = nullptr;        //: e4m3[groups, n, k]; aligned 16; may be x if input_type is e4m3
  float* scales = nullptr;  //: [groups, ceil(n / 128), ceil(k / 128)]; may be x_scales

  InputType input_type = InputType::bf16;
  const float* x_scales = nullptr;  //: [groups, ceil(n / 128), ceil(k / 128)]; only if input_type is e4m3
  float amax_floor = 1e-10F;        // finite, and at least 1e-20
  bool power_of_two = false;
};

INGOT_API void quantize_fp8_blocks(Runtime& runtime, const QuantizeFp8BlocksArgs& args,
                                   const Launch& launch = {});

// The bit that the kernel ORs into PackUe8m0Args::status. The GEMM's bits differ, so they can share a word.
inline constexpr std::uint32_t kStatusScaleNotPowerOfTwo = 4;

// FP32 scales to ScaleFormat::ue8m0. 0 takes the smallest code. Any other scale but a power of two from
// 2^-127 to 2^127 becomes code 255, NaN, which Runtime::check() reports.
struct PackUe8m0Args {
  //: empty if rows == 0

  std::int64_t groups = 1;
  std::int64_t rows = 0;      //: 0..2147483647
  std::int64_t k_blocks = 0;  //: 1..8192

  // Its indices may nest in any order.
  //: [groups, ceil(rows / rows_per_scale), k_blocks]
  //: strides scale_group_stride, scale_row_stride, scale_block_stride
  const float* scales = nullptr;
  //: int32[groups, rows, ceil(k_blocks / 4)]; layout packed_layout
  //: strides packed_group_stride, packed_stride
  void* packed = nullptr;

  std::int32_t rows_per_scale = 1;  // or 128, to give each row of the weights the scales of its block
  ScaleLayout packed_layout = ScaleLayout::k_major;
  std::int64_t packed_stride = 0;
  std::int64_t packed_group_stride = 0;
  std::int64_t scale_group_stride = 0;
  std::int64_t scale_row_stride = 0;
  std::int64_t scale_block_stride = 0;

  std::uint32_t* status = nullptr;  //: [1]; optional  // the caller clears it
};

INGOT_API void pack_ue8m0(Runtime& runtime, const PackUe8m0Args& args, const Launch& launch = {});

}  // namespace ingot
