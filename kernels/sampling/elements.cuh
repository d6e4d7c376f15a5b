// Rows in global memory, whatever their element type and alignment, as quads of FP32.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/floats.cuh"
#include "kernels/sampling/params.h"

namespace ingot::kernels::sampling {

constexpr bool kLogits = LOGITS;

// The least logit or probability, that of a token that cannot be drawn.
__forceinline__ float least_score() { return kLogits ? minus_infinity() : 0; }

__forceinline__ u32 narrow_pair(Element type, float low, float high) {
  u32 bf16;
  u32 fp16;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bf16) : "f"(high), "f"(low));
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(fp16) : "f"(high), "f"(low));
  return type == Element::bf16 ? bf16 : fp16;
}

__forceinline__ float4 widen_quad(Element type, u32 low, u32 high) {
  return {widen(type, low), widen(type, low >> 16), widen(type, high), widen(type, high >> 16)};
}

// Starts to bring tokens into L2, but for any at the ends that are not aligned.
__forceinline__ void prefetch_tokens(const u8* row, Element type, u32 first, u32 end) {
  const u32 bytes = type == Element::fp32 ? 4 : 2;
  const u64 from = (reinterpret_cast<u64>(row) + u64{first} * bytes + 15) & ~u64{15};
  const u64 to = (reinterpret_cast<u64>(row) + u64{end} * bytes) & ~u64{15};
  if (from < to)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(static_cast<u32>(to - from)));
}

// Tokens below this are in quads that are whole and aligned.
__forceinline__ u32 vector_limit(const u8* row, Element type, u32 vocabulary) {
  const u32 misalignment = reinterpret_cast<u64>(row) & (type == Element::fp32 ? 15 : 7);
  return misalignment == 0 ? vocabulary & ~3U : 0;
}

// Starts to copy a lane's quads as they are.
template <class Raw>
__forceinline__ void copy_quads(const float4* slots, const Raw* from, u32 steps) {
  u32 to = shared_address(slots);
#pragma unroll 4
  for (; steps != 0; --steps, to += 32 * sizeof(float4), from += 128) {
    if constexpr (sizeof(Raw) == 4) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(to), "l"(from) : "memory");
    }
  }
}

// Fills a lane's slots, which are 32 apart, with the quads from `first`, which are 128 tokens apart. Tokens
// past the vocabulary have the least score. Not inlined, since every pass over a long row calls it.
__noinline__ void load_quads(float4* slots, u32 steps, const u8* row, Element type, u32 first,
                             u32 vocabulary) {
  const u32 limit = vector_limit(row, type, vocabulary);
  const u32 vectors = first < limit ? min(steps, ceil_div(limit - first, 128U)) : 0;
  if (type == Element::fp32) {
    copy_quads(slots, reinterpret_cast<const u32*>(row) + first, vectors);
  } else {
    copy_quads(slots, reinterpret_cast<const u16*>(row) + first, vectors);
  }
  const auto load = [&](u32 token) {
    return token < vocabulary ? load_element(row, type, token) : least_score();
  };
#pragma unroll 1
  for (u32 step = vectors; step < steps; ++step) {
    const u32 token = first + step * 128;
    if (type == Element::fp32 && token + 3 < vocabulary) {
#pragma unroll
      for (u32 i = 0; i < 4; ++i)
        copy_word_async(&slots[step * 32].x + i, reinterpret_cast<const u32*>(row) + token + i);
    } else {
      slots[step * 32] = {load(token), load(token + 1), load(token + 2), load(token + 3)};
    }
  }
  wait_async_copies();
  if (type == Element::fp32) return;
#pragma unroll 2
  for (u32 step = 0; step < vectors; ++step) {
    slots[step * 32] =
        widen_quad(type, __float_as_uint(slots[step * 32].x), __float_as_uint(slots[step * 32].y));
  }
}

// A row of the input, as the source of a Span.
struct InputRow {
  const Params& p;
  u32 index;

  __forceinline__ const u8* address() const { return p.input + index * p.input_row_bytes; }
  __forceinline__ void load(float4* slots, u32 steps, u32 first) const {
    load_quads(slots, steps, address(), p.input_type, first, p.vocabulary);
  }
  __forceinline__ void prefetch(u32 first, u32 end) const {
    prefetch_tokens(address(), p.input_type, first, min(end, p.vocabulary));
  }
};

__forceinline__ void store_quad(u8* row, Element type, u32 token, u32 vocabulary, const float4& quad) {
  auto* floats = reinterpret_cast<float*>(row) + token;
  auto* halves = reinterpret_cast<u16*>(row) + token;
  if (token < vector_limit(row, type, vocabulary)) {
    if (type == Element::fp32) {
      *reinterpret_cast<float4*>(floats) = quad;
    } else {
      *reinterpret_cast<uint2*>(halves) = {narrow_pair(type, quad.x, quad.y),
                                           narrow_pair(type, quad.z, quad.w)};
    }
    return;
  }
  const float values[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    if (token + i >= vocabulary) break;
    if (type == Element::fp32) {
      floats[i] = values[i];
    } else {
      halves[i] = static_cast<u16>(narrow_pair(type, values[i], 0));
    }
  }
}

}  // namespace ingot::kernels::sampling
