// The argument of qk_norm_rope. Host and device both compile this file. Strides count vectors of 16 bytes.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::qk_norm_rope {

enum Part : u32 { kQuery, kKey, kValue };

struct Cache {
  u8* slots;
  u64 slot_stride;
  u64 head_stride;
};

struct Params {
  u8* qkv;
  u64 row_stride;
  const u8* gammas[2];  // each may be null
  const u8* cos_sin;
  const i64* positions;
  const i64* slots;
  Cache caches[2];
  u64 max_positions;
  u64 cache_slots;
  u32 tokens;
  u32 cached_tokens;
  u32 q_heads;
  u32 kv_heads;
  u32 head_bits;       // of the number of a head's vectors
  u32 rotary_vectors;  // the first ones of a head
  u32 row_blocks;      // that a token takes
  float eps;
  float weight_bias;
  bool interleaved;
  bool fp16;
};

}  // namespace ingot::kernels::qk_norm_rope
