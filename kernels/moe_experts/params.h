// The arguments of the moe_experts programs. Host and device both compile this file. Strides count elements.
#pragma once

#include "kernels/common/gating.h"
#include "kernels/gemm/packed_operands.h"
#include "kernels/moe_routing/params.h"

namespace ingot::kernels::moe_experts {

using gemm::Format, gemm::kChunk, gemm::kPackedRows, gemm::PackedLayout;
using moe_routing::CombineParams, moe_routing::DispatchParams, moe_routing::RouterParams,
    moe_routing::RowTile, moe_routing::Schedule, moe_routing::SortParams;

// A stage has its tokens in slabs, each with this much of every row of the tile.
constexpr u32 kSlabBytes = 128;

// What becomes of a product's sums.
enum class Ending : u32 { kLinear, kGated, kRelu2 };

// One matrix of all experts, and how experts.cuh cuts up its work. An item is a tile of rows by `tile_panels`
// panels. Each panel goes to `splits` warps, which take `warp_chunks` chunks of each stage in turn.
struct Product {
  const u8* weights;
  u64 expert_bytes;
  const u8* in;               // row r is for the slots from r * slots_per_row
  const float* in_scales;     // of each row, if it is in E4M3
  u16* out;                   // a row for each slot
  const float* slot_weights;  // multiply the rows of `in`; may be null
  u32 in_stride_bytes;
  u32 in_bytes;  // of a row
  u32 out_stride;
  u32 slots_per_row;
  PackedLayout layout;
  Ending ending;
  u32 column_tiles;    // 0 if the layer lacks this product
  u32 tiles_together;  // of rows, that take each column in turn; only for wgmma
  u32 tile_panels;
  u32 splits;
  u32 warp_chunks;
  u32 stage_slabs;  // of tokens

  [[nodiscard]] constexpr u32 stage_chunks() const { return splits * warp_chunks; }
  // Of a panel in a stage.
  [[nodiscard]] constexpr u32 pitch() const {
    return stage_chunks() * layout.chunk_bytes + layout.trailer_bytes;
  }
};

// In the order of their items, so that whatever an item waits for has been taken before it.
enum ProductIndex : u32 { kSharedGateUp, kGateUp, kSharedDown, kDown, kProducts };

constexpr u32 kMostStages = 8;
// The rest of a block's shared memory is for the stages.
constexpr u32 reserved_bytes(bool splits, u32 warps) { return splits ? 2048 + warps * 1024 : 5120; }

struct ExpertsParams {
  Product products[kProducts];
  Schedule schedule;
  Gating gating;
  u32 tokens;
  u32 stages;
  u32 stage_bytes;  // its tokens, and then its weights
};

// The floor of a row's largest magnitude, which keeps its scale's inverse finite.
constexpr float kLeastRowMagnitude = 0x1p-100F;

// Rows of 16 bits that become E4M3, each with a scale. `out` may be `in`, with the same stride.
struct Rows {
  const u8* in;
  u8* out;
  float* scales;
  const i32* live;  // negative for a row to skip; may be null
  u32 in_stride_bytes;
  u32 out_stride_bytes;
  u32 rows;
  u32 columns;
};

struct QuantizeParams {
  Rows matrices[2];
  bool fp16;
};

constexpr u32 kWidenedColumns = 512;  // that a warp takes at a time

struct WidenParams {
  const u8* codes;
  const u32* scales;
  u16* out;
  u32 code_row_stride;
  u32 out_row_stride;
  u32 tokens;
  u32 hidden;
  bool ue8m0;
  bool fp16;
};

// As ingot::ScaleType.
enum class ScaleType : u32 { kBf16, kFp16, kFp32, kE4m3, kE8m0 };

// Where a matrix's gates are.
enum class Gates : u32 { kNone, kFirstHalf, kEvenRows };

struct Source {
  const u8* codes;
  const u8* scales;
  const float* factors;  // may be null
  const float* bias;     // likewise
  u8* packed;
  PackedLayout layout;
  u32 k;
  u32 factor_count;
  ScaleType scale_type;
  Gates gates;
};

struct PackParams {
  Source matrices[2];
  u64 expert_bytes;
  u32 experts;
  u32 block_rows;  // that share a scale
  u32 block_columns;
  bool fp16;
};

}  // namespace ingot::kernels::moe_experts
