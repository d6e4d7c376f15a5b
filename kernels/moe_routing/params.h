// The one argument of each moe_routing program. Host and device both compile this file. Strides count
// elements. A slot is one of a token's top_k choices: slot t * top_k + j is token t's j-th.
#pragma once

#include "kernels/common/element.h"

namespace ingot::kernels::moe_routing {

// A warp holds a token's slots, one to a lane.
constexpr u32 kMostTopK = 32;
// Each block keeps three words for each expert in shared memory.
constexpr u32 kMostExperts = 2048;
// Of a router's logits, a warp can search 32 for each lane at once.
constexpr u32 kMostRouted = 1024;
constexpr u32 kMostFusedTokens = 32;

// What a warp takes of a token at a time.
constexpr u32 kDispatchColumns = 512;
constexpr u32 kCombineColumns = 256;

// In place of a slot's row: its expert is served elsewhere, or does not exist.
constexpr u32 kNoRow = 0xFFFFFFFF;
constexpr u32 kInvalidRow = 0xFFFFFFFE;

// The bit of the status word.
constexpr u32 kExpertOutOfRange = 1;

struct DispatchParams {
  const void* x;
  const void* ids;
  u8* a;
  u32* scales;
  i32* m_indices;
  i32* rows;
  u32* status;  // may be null
  u32 x_row_stride;
  u32 scale_row_stride;
  u32 scale_word_stride;
  u32 tokens;
  u32 hidden;
  u32 experts;
  u32 top_k;
  u32 m;
  u32 alignment;  // 1 in the indptr layout
  bool wide_ids;
  bool packed;
  u32 global_experts;
  const i32* expert_map;  // may be null
  const u32* x_scales;    // if the tokens are E4M3 already; dense, and packed or not as `scales`
  // If not null, `a` gets one row for each token, and this the token of each row that has one.
  u32* row_tokens;
};

enum class Scoring : u32 { kSoftmax = 1, kSigmoid, kSqrtSoftplus };

struct RouterParams {
  const u8* logits;
  const u8* bias;  // may be null
  void* ids;
  float* weights;
  u64 logit_row_bytes;
  u32 tokens;
  u32 experts;
  u32 top_k;
  u32 groups;
  u32 top_groups;
  Element logit_type;
  Element bias_type;
  Scoring scoring;
  float scaling_factor;
  bool renormalize;
  bool wide_ids;
};

// Up to Schedule::tile_rows slots of one expert.
struct alignas(8) RowTile {
  u32 expert;
  u32 rows;
};

// What the sort leaves in the workspace for the experts' kernel.
struct Schedule {
  u32* tickets;  // the items that have been taken, in each of up to two launches
  u32* routed_tiles;
  RowTile* tiles;
  u32* slots;           // [tile][tile_rows]
  u32* finished_items;  // of the gate and up product, for each shared tile and then each routed one
  u32 tile_rows;
  u32 shared_tiles;  // which take the tokens in order
};

struct SortParams {
  DispatchParams dispatch;  // its `rows` get each served slot's own index, and its alignment is the tiles'
  RouterParams router;
  Schedule schedule;
  const u16* shared_gate;
  float* shared_weights;
  u32 sorting_blocks;
  bool routes;
  bool fp16;
};

struct CombineParams {
  const u16* d;
  const i32* rows;
  const float* weights;  // null for ones
  u16* out;
  u32 out_row_stride;
  u32 tokens;
  u32 hidden;
  u32 top_k;
  u32 m;
  // With a shared expert, whose rows are the last, a token has one more slot.
  bool has_shared;
  bool fp16;
  const float* shared_weights;  // null for ones
};

}  // namespace ingot::kernels::moe_routing
