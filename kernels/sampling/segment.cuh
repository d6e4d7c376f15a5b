// Sixteen consecutive tokens in a thread's registers, loaded from a row of any type and alignment.
#pragma once

#include "kernels/sampling/elements.cuh"

// A launch on Hopper brings only the first 64 KiB of a kernel's code on chip, and after an LM head the rest
// comes from memory, about seven times as slowly. The assembler places functions in the order of their
// symbols, so one with this comes after all that a usual request runs.
#define INGOT_SELDOM extern "C" __noinline__

namespace ingot::kernels::sampling {

constexpr u32 kSegment = 16;
// The first token of a segment that is in no row.
constexpr u32 kNowhere = 1U << 31;

__forceinline__ u32 bytes_of(Element type) { return type == Element::fp32 ? 4 : 2; }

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

  // Calls visit(value, index) for the tokens whose bits are set.
  __forceinline__ void for_tokens(u32 bits, auto visit) const {
#pragma unroll 1
    for (; bits != 0; bits &= bits - 1) visit(at(__ffs(bits) - 1), __ffs(bits) - 1);
  }

  // Replaces each value with change(value, index).
  __forceinline__ void update(auto change) {
#pragma unroll
    for (u32 i = 0; i < kSegment; ++i) values[i] = change(values[i], i);
  }

  __forceinline__ float fold(auto combine) const {
    const auto of_quad = [&](u32 i) {
      return combine(combine(values[i], values[i + 1]), combine(values[i + 2], values[i + 3]));
    };
    return combine(combine(of_quad(0), of_quad(4)), combine(of_quad(8), of_quad(12)));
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
      asm volatile("ld.v4.u32 {%0, %1, %2, %3}, [%4];"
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

  // A bit for each element that is not 0.
  __forceinline__ u32 not_zero() const requires(kBytes == 4) {
    u32 bits = 0;
#pragma unroll
    for (u32 i = 0; i < kWords; ++i) bits |= words_[i] != 0 ? 1U << i : 0;
    if (skew_ == 0) return bits;
#pragma unroll
    for (u32 i = kWords; i < kWords + 3; ++i) bits |= words_[i] != 0 ? 1U << i : 0;
    return bits >> skew_ / 4 & 0xFFFF;
  }

 private:
  static constexpr u32 kWords = kSegment * kBytes / 4;

  u32 skew_;
  u32 words_[kWords + 4];
};

// Where a row's segments are. The vectors of those at its ends would reach outside it, so they have padded
// copies in shared memory, with the same skew. One loop then loads them all.
struct Source {
  // The first segment, the last two, and one of padding; and room for the skew.
  struct alignas(16) Ends {
    static constexpr u32 kTokens = 4 * kSegment;
    u8 bytes[kTokens * 4 + 16];
  };

  const u8* row;
  const u8* ends;
  u32 begin;
  u32 end;

  // Threads 0 to Ends::kTokens - 1 of some group call this, and a barrier follows.
  static __forceinline__ Source staged(const u8* row, u32 bytes, u32 vocabulary, u32 padding, Ends& ends,
                                       u32 thread) {
    const u32 skew = reinterpret_cast<u64>(row) & 15;
    const u32 begin = skew != 0 ? kSegment : 0;
    const u32 end = (max(vocabulary, begin) - begin) & ~(kSegment - 1);
    const u32 token = thread < kSegment ? thread : end + thread - kSegment;
    const bool exists = token < (thread < kSegment ? min(begin, vocabulary) : vocabulary);
    u8* copy = ends.bytes + skew;
    if (bytes == 4) {
      reinterpret_cast<u32*>(copy)[thread] = exists ? reinterpret_cast<const u32*>(row)[token] : padding;
    } else {
      reinterpret_cast<u16*>(copy)[thread] = exists ? reinterpret_cast<const u16*>(row)[token] : padding;
    }
    return {row, copy, begin, end};
  }

  template <u32 kBytes>
  __forceinline__ const u8* address(u32 first) const {
    const bool inside = first >= begin && first < end;
    const u32 in_ends = first < begin ? 0 : kSegment + min(first - end, 2 * kSegment);
    return (inside ? row : ends) + (inside ? first : in_ends) * kBytes;
  }

  __forceinline__ Segment load(Element type, u32 first) const {
    return type == Element::fp32 ? Vectors<4>(address<4>(first)).widened(type)
                                 : Vectors<2>(address<2>(first)).widened(type);
  }
};

}  // namespace ingot::kernels::sampling
