// Normalises and rotates the heads of the query and the key in place, and writes the key and the value to a
// cache. A thread takes eight elements, so a head lies within a warp.
#include "kernels/common/entry.cuh"
#include "kernels/common/floats.cuh"
#include "kernels/common/halves.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/qk_norm_rope/params.h"

namespace ingot::kernels::qk_norm_rope {

struct Eight {
  float each[8];

  __forceinline__ Eight(bool fp16, uint4 pairs) {
    const u32 words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
#pragma unroll
    for (u64 i = 0; i < 4; ++i) {
      const float2 pair = unpack_pair(fp16, words[i]);
      each[2 * i] = pair.x;
      each[2 * i + 1] = pair.y;
    }
  }

  __forceinline__ uint4 packed(bool fp16) const {
    const auto pair = [&](u32 i) { return pack_pair(fp16, each[i], each[i + 1]); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }
};

// The cosines and the sines of a thread's vector.
struct Angles {
  uint4 cos = {};
  uint4 sin = {};

  __forceinline__ void load(const Params& p, u64 position, u32 piece) {
    const u32 half = p.rotary_vectors / 2;
    const uint4* const row = reinterpret_cast<const uint4*>(p.cos_sin) + position * p.rotary_vectors;
    const u32 index = p.interleaved ? piece / 2 : piece - (piece < half ? 0 : half);
    const auto own = [&](uint4 eight) {
      if (!p.interleaved) return eight;
      const uint2 four = piece % 2 == 0 ? uint2{eight.x, eight.y} : uint2{eight.z, eight.w};
      return uint4{twice(four.x, false), twice(four.x, true), twice(four.y, false), twice(four.y, true)};
    };
    cos = own(row[index]);
    sin = own(row[half + index]);
  }
};

// The whole warp calls this. It gives the factor, which is NaN if the mean of squares is not finite.
__forceinline__ float inverse_rms(const Params& p, const Eight& x) {
  float squares = 0;
#pragma unroll
  for (const float value : x.each) squares = fmaf(value, value, squares);
#pragma unroll 1
  for (u32 bit = 0; bit < p.head_bits; ++bit) squares += __shfl_xor_sync(kAllLanes, squares, 1 << bit);
  const float mean = __fdividef(squares, static_cast<float>(8U << p.head_bits)) + p.eps;
  return mean <= kLargest ? rsqrtf(mean) : not_a_number();
}

// The whole warp calls this.
__forceinline__ void rotate(const Params& p, Eight& x, const Angles& angles, u32 piece) {
  const u32 half = p.rotary_vectors / 2;
  const Eight cos(p.fp16, angles.cos);
  const Eight sin(p.fp16, angles.sin);
  const Eight given = x;
#pragma unroll
  for (u32 i = 0; i < 8; ++i) {
    const float across = from_lane(given.each[i], piece < half ? lane_index() + half : lane_index() - half);
    const float other = p.interleaved ? given.each[i ^ 1] : across;
    const bool first = p.interleaved ? i % 2 == 0 : piece < half;
    if (piece < p.rotary_vectors)
      x.each[i] = fmaf(given.each[i], cos.each[i], (first ? -other : other) * sin.each[i]);
  }
}

__forceinline__ void run_vector(const Params& p, const LaunchState& launch, u32 token, u32 vector) {
  const u32 head = vector >> p.head_bits;
  const u32 piece = vector - (head << p.head_bits);
  const Part part = head < p.q_heads ? kQuery : head < p.q_heads + p.kv_heads ? kKey : kValue;
  const bool live = head < p.q_heads + 2 * p.kv_heads;
  uint4* const place = reinterpret_cast<uint4*>(p.qkv) + token * p.row_stride + vector;
  const u8* const gamma = part == kQuery ? p.gammas[kQuery] : part == kKey ? p.gammas[kKey] : nullptr;

  const auto position = static_cast<u64>(p.positions[token]);
  const i64 slot = token < p.cached_tokens ? p.slots[token] : -1;
  uint4 pairs = live ? *place : uint4{};
  const Eight weights(p.fp16, gamma != nullptr ? reinterpret_cast<const uint4*>(gamma)[piece] : uint4{});
  const bool cached = static_cast<u64>(slot) < p.cache_slots;
  const bool valid = position < p.max_positions && (cached || slot == -1);
  Angles angles;
  if (valid && piece < p.rotary_vectors) angles.load(p, position, piece);

  Eight x(p.fp16, pairs);
  const float factor = inverse_rms(p, x);
  if (gamma != nullptr) {
#pragma unroll
    for (u32 i = 0; i < 8; ++i) x.each[i] = x.each[i] * factor * (p.weight_bias + weights.each[i]);
    if (piece == 0 && !(factor <= kLargest)) count_invalid(launch, Cause::kNotFinite);
  }
  rotate(p, x, angles, piece);
  if (!valid && vector == 0) count_invalid(launch, Cause::kRowIndex);
  if (part != kValue)
    *place = pairs = valid ? x.packed(p.fp16) : uint4{kInvalidWord, kInvalidWord, kInvalidWord, kInvalidWord};
  if (part == kQuery || !live || !cached) return;
  const Cache& cache = p.caches[part - kKey];
  const u32 own_head = head - p.q_heads - (part == kValue ? p.kv_heads : 0);
  reinterpret_cast<uint4*>(cache.slots)[slot * cache.slot_stride + own_head * cache.head_stride + piece] =
      pairs;
}

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  join_stream_order(launch);
#pragma unroll 1
  for (u32 item = blockIdx.x; item < p.tokens * p.row_blocks; item += gridDim.x)
    run_vector(p, launch, item / p.row_blocks, item % p.row_blocks * INGOT_THREADS + threadIdx.x);
}

}  // namespace ingot::kernels::qk_norm_rope
