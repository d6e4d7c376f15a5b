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

// The aligned vectors that hold a segment whose elements have kBytes each. Nothing waits for them until
// widened().
template <u32 kBytes>
class Vectors {
 public:
  __forceinline__ explicit Vectors(const u8* address) : skew_(reinterpret_cast<u64>(address) & 15) {
    load(address);
  }

  // Another segment of the same row.
  __forceinline__ void load(const u8* address) {
    const auto load_vector = [&](u32 i) {
      asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words_[i]), "=r"(words_[i + 1]), "=r"(words_[i + 2]), "=r"(words_[i + 3])
                   : "l"(address - skew_ + i * 4));
    };
#pragma unroll
    for (u32 i = 0; i < kWords; i += 4) load_vector(i);
    if (skew_ != 0) load_vector(kWords);
  }

  __forceinline__ Segment widened(Element type) const {
    u32 words[kWords + 2];
#pragma unroll
    for (u32 i = 0; i < kWords; ++i) words[i] = words_[i];
    if (skew_ != 0) {
      const auto pick = [&](u32 bit, u32 clear, u32 set) { return (skew_ & bit) != 0 ? set : clear; };
#pragma unroll
      for (u32 i = 0; i < kWords + 2; ++i) words[i] = pick(8, words_[i], words_[i + 2]);
#pragma unroll
      for (u32 i = 0; i < kWords + 1; ++i) words[i] = pick(4, words[i], words[i + 1]);
#pragma unroll
      for (u32 i = 0; i < kWords; ++i)
        words[i] = __funnelshift_r(words[i], words[i + 1], kBytes == 2 ? skew_ % 4 * 8 : 0);
    }
    Segment segment{};
    if constexpr (kBytes == 4) {
      segment.update([&](float /*value*/, u32 i) { return __uint_as_float(words[i]); });
    } else if (type == Element::bf16) {
      segment.update(
          [&](float /*value*/, u32 i) { return widen(Element::bf16, words[i / 2] >> i % 2 * 16); });
    } else {
      segment.update(
          [&](float /*value*/, u32 i) { return widen(Element::fp16, words[i / 2] >> i % 2 * 16); });
    }
    return segment;
  }

 private:
  static constexpr u32 kWords = kSegment * kBytes / 4;

  u32 skew_;
  u32 words_[kWords + 4];
};

// The tokens whose segments' vectors lie within the row.
struct Interior {
  u32 begin;
  u32 end;

  __forceinline__ Interior(const u8* row, u32 vocabulary)
      : begin((reinterpret_cast<u64>(row) & 15) != 0 ? kSegment : 0), end(max(vocabulary, begin) - begin) {}
};

// Tokens past the vocabulary get `padding`. No byte outside the row is read.
__forceinline__ Segment load_segment(const u8* row, Element type, u32 first, u32 vocabulary, float padding) {
  const Interior interior(row, vocabulary);
  if (first >= interior.begin && first + kSegment <= interior.end) {
    return type == Element::fp32 ? Vectors<4>(row + first * 4).widened(type)
                                 : Vectors<2>(row + first * 2).widened(type);
  }
  Segment segment{};
  segment.update([&](float /*value*/, u32 /*i*/) { return padding; });
  if (first >= vocabulary) return segment;
  const u32 count = vocabulary - first;
  if (type == Element::fp32) {
    const float* from = reinterpret_cast<const float*>(row) + first;
    segment.update([&](float value, u32 i) { return i < count ? from[i] : value; });
  } else {
    const u16* from = reinterpret_cast<const u16*>(row) + first;
    // All are loaded before any is waited for.
    segment.update([&](float /*value*/, u32 i) { return __uint_as_float(i < count ? from[i] : 0); });
    segment.update(
        [&](float bits, u32 i) { return i < count ? widen(type, __float_as_uint(bits)) : padding; });
  }
  return segment;
}

}  // namespace ingot::kernels::sampling
