// Quantising to E4M3, and packing scales: what makes the operands of the FP8 GEMM.
//
// For the elements that share a scale, in FP32:
//   scale = max(largest magnitude, amax_floor) / 448
//   q = x / scale, rounded to the nearest E4M3 with ties to even
// A power-of-two scale is that scale, or 1e-10 if that is more, rounded up. A NaN spoils only its own
// element; an infinity makes the scale infinite (code 255) and all of its elements NaN.
//
// Pointers are device pointers, and may be null if there are no rows. Strides count elements; 0 means dense.
// An output that overlaps another operand is refused. Each function enqueues one kernel, or none if there are
// no rows, and throws Error before launching anything.
#pragma once

#include <cstdint>

#include "ingot/input_type.h"
#include "ingot/prepared.h"
#include "ingot/runtime.h"
#include "ingot/scales.h"

namespace ingot {

// Activations: one scale for each 128 columns of each row.
struct QuantizeFp8Args {
  std::int64_t m = 0;  // rows, padding included
  std::int64_t k = 0;  // a multiple of 16

  const void* x = nullptr;  // [m, k]; x, q and their strides are aligned to 16 bytes
  void* q = nullptr;        // E4M3 [m, k]
  void* scales = nullptr;   // m rows of words, as ingot/scales.h describes

  InputType input_type = InputType::bf16;  // not e4m3
  ScaleFormat scale_format = ScaleFormat::fp32;
  ScaleLayout scale_layout = ScaleLayout::k_major;
  std::int64_t scale_stride = 0;  // in words, of the index that is not contiguous
  std::int64_t x_row_stride = 0;
  std::int64_t q_row_stride = 0;

  float amax_floor = 1e-10F;  // finite, and at least 1e-20
  bool power_of_two = false;  // rounds FP32 scales up, as UE8M0 scales always are
  // x is BF16 [m, 2k], gate and then up, and BF16(up * gate * sigmoid(gate)) is quantised.
  bool swiglu = false;
  // Optional, [m]. A row whose label is -1 is padding, and is neither read nor written.
  const std::int32_t* m_indices = nullptr;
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

// Weights: one scale for each 128 x 128. All arrays are dense.
//
// E4M3 input is multiplied by `x_scales` in FP32 and quantised again. For that, `q` may be `x` and `scales`
// may be `x_scales`.
struct QuantizeFp8BlocksArgs {
  std::int64_t groups = 1;
  std::int64_t n = 0;
  std::int64_t k = 0;  // a multiple of 16

  const void* x = nullptr;  // [groups, n, k]; x and q are aligned to 16 bytes
  void* q = nullptr;        // E4M3 [groups, n, k]
  float* scales = nullptr;  // [groups, ceil(n / 128), ceil(k / 128)]

  InputType input_type = InputType::bf16;
  const float* x_scales = nullptr;  // shaped as `scales`; for e4m3, and only for it
  float amax_floor = 1e-10F;        // finite, and at least 1e-20
  bool power_of_two = false;
};

INGOT_API void quantize_fp8_blocks(Runtime& runtime, const QuantizeFp8BlocksArgs& args,
                                   const Launch& launch = {});

// The bit that the kernel ORs into PackUe8m0Args::status. The GEMM's bits differ, so they can share a word.
inline constexpr std::uint32_t kStatusScaleNotPowerOfTwo = 4;

// FP32 scales to ScaleFormat::ue8m0. 0 takes the least code. Any other scale but a power of two from 2^-127
// to 2^127 becomes code 255, NaN, which Runtime::check() reports.
struct PackUe8m0Args {
  std::int64_t groups = 1;
  std::int64_t rows = 0;      // of `packed`
  std::int64_t k_blocks = 0;  // scales in a row

  const float* scales = nullptr;  // [groups, ceil(rows / rows_per_scale), k_blocks]
  void* packed = nullptr;         // for each group, `rows` rows of ceil(k_blocks / 4) words

  std::int32_t rows_per_scale = 1;  // or 128, to give each row of the weights the scales of its block
  ScaleLayout packed_layout = ScaleLayout::k_major;
  std::int64_t packed_stride = 0;  // of the index that is not contiguous
  std::int64_t packed_group_stride = 0;
  // In any order. One that is 0 is that of a contiguous array.
  std::int64_t scale_group_stride = 0;
  std::int64_t scale_row_stride = 0;
  std::int64_t scale_block_stride = 0;

  std::uint32_t* status = nullptr;  // optional; the caller clears the word
};

INGOT_API void pack_ue8m0(Runtime& runtime, const PackUe8m0Args& args, const Launch& launch = {});

}  // namespace ingot
