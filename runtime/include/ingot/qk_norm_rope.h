// What lies between a layer's QKV product and its attention, in one kernel: RMSNorm of each head of the query
// and the key, rotary position embedding (RoPE), and the write of the key and the value to a cache.
#pragma once

#include "ingot/input_type.h"
#include "ingot/runtime.h"

namespace ingot {

// Each head x of the query and the key becomes, in FP32 and with one rounding:
//   y = x * rsqrt(mean(x^2) + eps) * (weight_bias + gamma), or x if it has no gamma
//   (y[i], y[j]) = (y[i] cos - y[j] sin, y[j] cos + y[i] sin), for each pair within the first `rotary_size`
struct QkNormRopeArgs {
  //: empty if tokens == 0
  //: width = (q_heads + 2 * kv_heads) * head_size

  std::int64_t tokens = 0;         //: 0..2^21
  std::int64_t q_heads = 0;        //: 1..1024
  std::int64_t kv_heads = 0;       //: 1..1024
  std::int64_t head_size = 0;      //: 32..256  // a power of two
  std::int64_t rotary_size = 0;    //: 16..head_size by 16
  std::int64_t max_positions = 0;  //: 1..2^40

  // The heads of the query, the key and the value, in turn. The first two are changed in place.
  void* qkv = nullptr;              //: type[tokens, width]; aligned 16; stride qkv_row_stride
  const void* positions = nullptr;  //: int64[tokens]
  // For each position, the pairs' cosines and then their sines.
  const void* cos_sin = nullptr;  //: type[max_positions, rotary_size]; aligned 16
  const void* q_gamma = nullptr;  //: type[head_size]; aligned 16; optional
  const void* k_gamma = nullptr;  //: type[head_size]; aligned 16; optional

  // Where each of the first tokens goes in the cache, or -1. No slot may be named twice.
  std::int64_t cached_tokens = 0;  //: 0..tokens
  std::int64_t cache_slots = 0;    //: 0..2^40
  const void* slots = nullptr;     //: int64[cached_tokens]; optional if cached_tokens == 0
  //: type[cache_slots, kv_heads, head_size]; aligned 16; optional if cached_tokens == 0
  //: strides key_slot_stride, key_head_stride
  void* key_cache = nullptr;
  //: type[cache_slots, kv_heads, head_size]; aligned 16; optional if cached_tokens == 0
  //: strides value_slot_stride, value_head_stride
  void* value_cache = nullptr;

  InputType type = InputType::bf16;  //: bf16 or fp16
  bool interleaved = false;          // j is i + 1 (GPT-J), not i + rotary_size / 2 (GPT-NeoX)
  float eps = 1e-6F;
  float weight_bias = 0;
  std::int64_t qkv_row_stride = 0;
  std::int64_t key_slot_stride = 0;
  std::int64_t key_head_stride = 0;
  std::int64_t value_slot_stride = 0;
  std::int64_t value_head_stride = 0;
};

// Enqueues one kernel. Throws Error before launching anything. A token whose position or slot is out of range
// gets a query and a key of NaN, and so does a head whose mean of squares is not finite. Runtime::check()
// reports both.
INGOT_API void qk_norm_rope(Runtime& runtime, const QkNormRopeArgs& args, const Launch& launch = {});

}  // namespace ingot
