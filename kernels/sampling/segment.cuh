// Sixteen consecutive tokens in a thread's registers, loaded from a row of any type and alignment.
#pragma once

#include "kernels/sampling/elements.cuh"

namespace ingot::kernels::sampling {

constexpr u32 kSegment = 16;
// The first token of a segment that is in no row.
constexpr u32 kNowhere = 1U << 31;

struct Segment {
  float values[kSegment];

  // Registers cannot be indexed, so this is a tree of selections.
  __forceinline__ float at(u32 index) const {
    const auto pick = [&](u32 bit, float clear, float set) { return (index & bit) != 0 ? set : clear; };
    const auto of_quad = [&](u32 i) {
      return pick(2, pick(1, values[i], values[i + 1]), pick(1, values[i + 2], values[i + 3]));
    };
    return pick(8, pick(4, of_quad(0), of_quad(4)), pick(4, of_quad(8), of_quad(12)));
  }

  // A bit for each token whose value passes.
  __forceinline__ u32 where(auto passes) const {
    u32 bits = 0;
#pragma unroll
    for (u32 i = 0; i < kSegment; ++i) bits |= passes(values[i]) ? 1U << i : 0;
    return bits;
  }

  // Replaces each value with change(value, index).
  __forceinline__ void update(auto change) {
#pragma unroll
    for (u32 i = 0; i < kSegment; ++i) values[i] = change(values[i], i);
  }

  __forceinline__ float fold(auto combine) const {
    float result = values[0];
#pragma unroll
    for (u32 i = 1; i < kSegment; ++i) result = combine(result, values[i]);
    return result;
  }
};

template <u32 kWords>
struct Words {
  u32 words[kWords + 4];

  // Loads the aligned vectors that hold the words, and shifts those into place.
  __forceinline__ explicit Words(const u8* address) {
    const u32 skew = reinterpret_cast<u64>(address) & 15;
    const auto load = [&](u32 i) {
      const uint4 vector = reinterpret_cast<const uint4*>(address - skew)[i / 4];
      words[i] = vector.x, words[i + 1] = vector.y, words[i + 2] = vector.z, words[i + 3] = vector.w;
    };
#pragma unroll
    for (u32 i = 0; i < kWords; i += 4) load(i);
    if (skew == 0) return;
    load(kWords);
#pragma unroll
    for (u32 i = 0; i < kWords + 2; ++i) words[i] = (skew & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
    for (u32 i = 0; i < kWords + 1; ++i) words[i] = (skew & 4) != 0 ? words[i + 1] : words[i];
    if constexpr (kWords < kSegment) {
#pragma unroll
      for (u32 i = 0; i < kWords; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], (skew & 2) * 8);
    }
  }
};

// Tokens past the vocabulary get `padding`. No byte outside the row is read.
__forceinline__ Segment load_segment(const u8* row, Element type, u32 first, u32 vocabulary, float padding) {
  Segment segment{};
  const bool aligned = (reinterpret_cast<u64>(row) & 15) == 0;
  if (aligned ? first + kSegment > vocabulary : first == 0 || first + kSegment + 8 > vocabulary) {
    segment.update([&](float /*value*/, u32 /*i*/) { return padding; });
    if (first >= vocabulary) return segment;
    segment.update([&](float value, u32 i) {
      return first + i < vocabulary ? load_element(row, type, first + i) : value;
    });
  } else if (type == Element::fp32) {
    const Words<kSegment> loaded(row + first * 4);
    segment.update([&](float /*value*/, u32 i) { return __uint_as_float(loaded.words[i]); });
  } else {
    const Words<kSegment / 2> loaded(row + first * 2);
    const auto widen_all = [&](Element known) {
      segment.update([&](float /*value*/, u32 i) { return widen(known, loaded.words[i / 2] >> i % 2 * 16); });
    };
    type == Element::bf16 ? widen_all(Element::bf16) : widen_all(Element::fp16);
  }
  return segment;
}

}  // namespace ingot::kernels::sampling
