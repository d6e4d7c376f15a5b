// Quantising to FP4 and back, and changing the layout of scales: what makes the operands of the FP4 GEMM.
//
// For the values that share a scale, with y = x * global_scale in FP32:
//   NVFP4: scale = amax(y) / 6, rounded to E4M3         q = y / scale, or 0 if the scale is 0
//   MXFP4: scale = amax(x) / 6, rounded up to UE8M0     q = x / scale
// Quotients are exact until they are rounded, to the nearest with ties to even, and they saturate. A block
// with a NaN or an infinity, or whose global scale is not positive and finite, gets a NaN scale, and
// Runtime::check() reports it. docs/quantize.md has the rest.
//
// Each function enqueues one kernel, or none if there are no rows, and throws Error before launching
// anything.
#pragma once

#include <cstdint>

#include "ingot/fp4.h"
#include "ingot/input_type.h"
#include "ingot/prepared.h"
#include "ingot/runtime.h"

namespace ingot {

struct QuantizeFp4Args {
  //: empty if m == 0

  std::int64_t m = 0;
  std::int64_t k = 0;  // whole blocks

  const void* x = nullptr;  //: input_type[m, k]; aligned 16; stride x_row_stride
  void* q = nullptr;        //: e2m1x2[m, k / 2]; aligned 8; stride q_row_bytes
  // Every byte is written, and the padding with zeros.
  void* scales = nullptr;  //: scale_type(format)[scale_bytes]; aligned scale_layout is linear ? 1 : 4
  // NVFP4 requires it: usually 448 * 6 over the tensor's amax.
  const float* global_scale = nullptr;  //: [1]; only if format is nvfp4; optional

  Fp4Format format = Fp4Format::nvfp4;
  InputType input_type = InputType::bf16;  //: bf16, fp16 or fp32
  Fp4ScaleLayout scale_layout = Fp4ScaleLayout::unstated;
  std::int64_t scale_bytes = 0;  // must be what fp4_scale_bytes() gives
  std::int64_t x_row_stride = 0;
  std::int64_t q_row_bytes = 0;
  // `global_scale` points to the reciprocal, which is what ModelOpt stores.
  bool inverse_global_scale = false;
};

INGOT_API void quantize_fp4(Runtime& runtime, const QuantizeFp4Args& args, const Launch& launch = {});

// What a prepared call takes anew at a launch. A null pointer keeps the one that it was prepared with.
struct QuantizeFp4Pointers {
  const void* x = nullptr;
  void* q = nullptr;
  void* scales = nullptr;
  const float* global_scale = nullptr;
};

using PreparedQuantizeFp4 = Prepared<QuantizeFp4Pointers>;

// Checks and routes the call, and loads its program. Pointers may be left null until a launch.
[[nodiscard]] INGOT_API PreparedQuantizeFp4 prepare_quantize_fp4(Runtime& runtime,
                                                                 const QuantizeFp4Args& args,
                                                                 const Launch& launch = {});

// As MXFP4 is made, but to E4M3: scale = amax(x) / 448, rounded up to UE8M0, for each 32 values. The
// values of a block with the least scale, 2^-127, become zeros.
struct QuantizeMxfp8Args {
  //: empty if m == 0

  std::int64_t m = 0;
  std::int64_t k = 0;  //: 32..2^24 by 32

  const void* x = nullptr;  //: input_type[m, k]; aligned 16; stride x_row_stride
  void* q = nullptr;        //: e4m3[m, k]; aligned 16; stride q_row_stride
  // Every byte is written, and the padding with zeros.
  void* scales = nullptr;  //: bytes[scale_bytes]; aligned scale_layout is linear ? 1 : 4

  InputType input_type = InputType::bf16;  //: bf16, fp16 or fp32
  Fp4ScaleLayout scale_layout = Fp4ScaleLayout::unstated;
  std::int64_t scale_bytes = 0;  // must be what fp4_scale_bytes() gives for MXFP4
  std::int64_t x_row_stride = 0;
  std::int64_t q_row_stride = 0;
};

INGOT_API void quantize_mxfp8(Runtime& runtime, const QuantizeMxfp8Args& args, const Launch& launch = {});

// x = q * (scale * (1 / global_scale)) in FP32, rounded to the output type. The fields are as above.
struct DequantizeFp4Args {
  //: empty if m == 0

  std::int64_t m = 0;
  std::int64_t k = 0;

  void* x = nullptr;        //: output_type[m, k]; aligned 16; stride x_row_stride
  const void* q = nullptr;  //: e2m1x2[m, k / 2]; aligned 8; stride q_row_bytes
  // The padding is not read.
  const void* scales = nullptr;  //: scale_type(format)[scale_bytes]; aligned scale_layout is linear ? 1 : 4
  const float* global_scale = nullptr;  //: [1]; only if format is nvfp4; optional  // null means 1

  Fp4Format format = Fp4Format::nvfp4;
  InputType output_type = InputType::bf16;  //: bf16, fp16 or fp32
  Fp4ScaleLayout scale_layout = Fp4ScaleLayout::unstated;
  std::int64_t scale_bytes = 0;
  std::int64_t x_row_stride = 0;
  std::int64_t q_row_bytes = 0;
  bool inverse_global_scale = false;
};

INGOT_API void dequantize_fp4(Runtime& runtime, const DequantizeFp4Args& args, const Launch& launch = {});

// The scales of `groups` matrices, one after another. Each has its own padding, which is written with zeros
// and not read.
struct ConvertFp4ScalesArgs {
  //: empty if rows == 0

  std::int64_t groups = 1;  //: 1..2^20
  std::int64_t rows = 0;    //: 0..2^30 / groups
  std::int64_t k = 0;       // values in a row, not scales

  //: scale_type(format)[groups, from_bytes]; aligned from_layout is linear ? 1 : 4
  const void* from = nullptr;
  //: scale_type(format)[groups, to_bytes]; aligned to_layout is linear ? 1 : 4
  void* to = nullptr;

  Fp4Format format = Fp4Format::nvfp4;
  Fp4ScaleLayout from_layout = Fp4ScaleLayout::unstated;
  Fp4ScaleLayout to_layout = Fp4ScaleLayout::unstated;
  // Of one group: must be what fp4_scale_bytes() gives.
  std::int64_t from_bytes = 0;
  std::int64_t to_bytes = 0;
};

INGOT_API void convert_fp4_scales(Runtime& runtime, const ConvertFp4ScalesArgs& args,
                                  const Launch& launch = {});

}  // namespace ingot
