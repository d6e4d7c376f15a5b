// The one argument of each fp4_quantize program. Host and device both compile this file.
#pragma once

#include "kernels/common/fp4_scales.h"
#include "kernels/fp8_quantize/params.h"

namespace ingot::kernels::fp4_quantize {

using fp8_quantize::Input;
using fp8_quantize::kSlice;

// What a thread takes at a time when it dequantises.
constexpr u32 kDecodedPerThread = 8;

// A block converts the scales of this many rows and columns at a time.
constexpr u32 kScalesPerRun = 4;
constexpr u32 kPatchRows = 128;
constexpr u32 kPatchColumns = 32;

// Converting or dequantising, a thread takes rows of a patch whose scales are together in the 128x4 layout.
constexpr u32 kRowsApart = 32;
constexpr u32 kRowsPerThread = kPatchRows / kRowsApart;

// From a row's scales to those kRowsApart below, within a patch. Whole words.
constexpr u32 row_step(const Fp4ScaleMap& map) { return static_cast<u32>(map.row_start(kRowsApart)); }

// MXFP8 is only quantised to.
enum class Format : u32 { kNvfp4, kMxfp4, kMxfp8 };

// Quantising reads `wide`, and dequantising writes it.
struct RowParams {
  void* wide;
  u8* q;
  u8* scales;
  const float* global_scale;  // may be null
  Fp4ScaleMap map;
  u32 wide_row_stride;  // in elements
  u32 q_row_bytes;
  u32 m;
  u32 k;
  Input wide_type;
  Format format;
  bool inverse_global_scale;
};

struct ConvertParams {
  const u8* from;
  u8* to;
  Fp4ScaleMap from_map;
  Fp4ScaleMap to_map;
  u32 groups;
  u32 rows;
};

}  // namespace ingot::kernels::fp4_quantize
