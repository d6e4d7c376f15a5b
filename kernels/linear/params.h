// The arguments of the linear programs. Host and device both compile this file.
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

struct Output {
  const u8* bias;  // may be null
  u8* rows;
  u64 row_bytes;
  u32 m;
  u32 n;
  bool in_fp32;
  bool in_pairs;  // of 16 bits, which are aligned and never straddle a row's end
};

struct FewRowsParams {
  gemv::Product product;  // for the first pool.tokens rows
  gemv::Pool pool;
  Norm norm;
  Output out;
  u32 round_units;  // that a block takes at a time
  bool constant_weights;
};

// A warp takes this many columns of a row at a time.
constexpr u32 kChunkColumns = 32 * 16;

struct PrologueParams {
  gemv::Input input;  // for as many rows as a block takes at a time
  Norm norm;
  u8* codes;  // null unless it quantises
  float* scales;
  i32* indptr;  // for the grouped GEMM, or null
  u32 m;
  bool constant_weights;
};

// A stage has a slab of a tile: 128 bytes of each token, and the weights for those.
constexpr u32 kSlabBytes = 128;
constexpr u32 kMostStages = 32;
constexpr u32 kBarrierBytes = 1024;  // before the stages
constexpr u32 kPackedColumns = 128;  // of a tile
constexpr u32 kScaleColumns = 128;   // that share a scale, and the most in a tile
constexpr u32 kSumsPadding = 8;      // after each row of a tile's sums, which spreads the rows over the banks

// As ingot::WeightScaling.
enum class Scaling : u32 { kBlock, kChannel, kTensor };

struct TilesParams {
  TensorMap tokens;
  TensorMap weights;  // as they are saved
  const u8* packed;   // or null
  const float* token_scales;
  const float* weight_scales;
  Output out;
  gemm::PackedLayout layout;
  Scaling scaling;
  u32 slabs;
  u32 tile_rows;
  u32 tile_columns;
  u32 width;        // of a warp's MMA: 32, 64 or 128 columns, or rows if the weights are packed
  u32 sums_offset;  // from the first stage, whose place they take if a block has one tile
  u32 stages;
  u32 stages_in_flight;  // of weights
  u32 stage_bytes;
  bool in_fours;           // whether the output is in 16 bits, and its rows are aligned to four
  bool weights_are_ready;  // before the PDL wait
};

}  // namespace ingot::kernels::linear
