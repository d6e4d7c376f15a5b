// The argument of the linear programs. Host and device both compile this file.
#pragma once

#include "kernels/gemv/params.h"

namespace ingot::kernels::linear {

constexpr u32 kMostColumns = 1 << 15;
// The rest of a block's shared memory is as the Params say.
constexpr u32 kReservedBytes = 2560;

// Its rows are dense. Any pointer may be null.
struct Norm {
  const u8* gamma;
  const u8* residual;
  u8* residual_out;
  u8* norm_out;
  float eps;
  float weight_bias;
};

struct Params {
  gemv::Product product;  // for the first pool.tokens rows
  gemv::Pool pool;
  Norm norm;
  const u8* bias;  // may be null
  u8* out;
  u64 out_row_bytes;
  u32 m;
  u32 n;
  u32 round_units;  // that a block takes at a time
  bool out_in_fp32;
  bool constant_weights;
};

}  // namespace ingot::kernels::linear
