// Sixteen bytes of a row of ELEMENT, an Element: as they lie in memory, and as FP32.
#pragma once

#include "kernels/allreduce_fusion/params.h"
#include "kernels/fp8_quantize/slice.cuh"

namespace ingot::kernels::allreduce_fusion {

constexpr auto kElement = static_cast<Element>(ELEMENT);
constexpr u32 kValuesPerWord = kElement == Element::fp32 ? 1 : 2;
constexpr u32 kValues = 4 * kValuesPerWord;

struct alignas(kVectorBytes) Vector {
  u32 words[4];

  static __forceinline__ Vector filled(u32 word) { return {{word, word, word, word}}; }
};

struct Floats {
  float each[kValues];
};

__forceinline__ Vector load_vector(const void* array, u32 index) {
  const uint4 loaded = static_cast<const uint4*>(array)[index];
  return {{loaded.x, loaded.y, loaded.z, loaded.w}};
}

__forceinline__ void store_vector(void* array, u32 index, const Vector& vector) {
  static_cast<uint4*>(array)[index] = {vector.words[0], vector.words[1], vector.words[2], vector.words[3]};
}

__forceinline__ Floats widen(const Vector& vector) {
  Floats values;
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    fp8_quantize::Slice<static_cast<fp8_quantize::Input>(ELEMENT)>::widen_word(
        vector.words[i], values.each + i * kValuesPerWord);
  }
  return values;
}

__forceinline__ Vector narrow(const Floats& values) {
  Vector vector;
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    const float* const from = values.each + i * kValuesPerWord;
    if constexpr (kElement == Element::bf16) {
      vector.words[i] = pack_bf16(from[0], from[1]);
    } else if constexpr (kElement == Element::fp16) {
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(vector.words[i]) : "f"(from[1]), "f"(from[0]));
    } else {
      vector.words[i] = __float_as_uint(from[0]);
    }
  }
  return vector;
}

// Rounded to the element's type.
__forceinline__ Vector add(const Vector& x, const Vector& y) {
  Vector sum;
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    if constexpr (kElement == Element::bf16) {
      asm("add.rn.bf16x2 %0, %1, %2;" : "=r"(sum.words[i]) : "r"(x.words[i]), "r"(y.words[i]));
    } else if constexpr (kElement == Element::fp16) {
      asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sum.words[i]) : "r"(x.words[i]), "r"(y.words[i]));
    } else {
      sum.words[i] = __float_as_uint(__uint_as_float(x.words[i]) + __uint_as_float(y.words[i]));
    }
  }
  return sum;
}

// A running sum, rounded after each term or only at the end. It starts at -0, which adds to nothing.
template <bool kRoundOnce>
class Sum {
 public:
  __forceinline__ void include(const Vector& term) { sum_ = add(sum_, term); }
  [[nodiscard]] __forceinline__ Vector total() const { return sum_; }

 private:
  Vector sum_ = Vector::filled(kElement == Element::fp32 ? 0x80000000 : 0x80008000);
};

template <>
class Sum<true> {
 public:
  __forceinline__ void include(const Vector& term) {
    const Floats values = widen(term);
#pragma unroll
    for (u32 i = 0; i < kValues; ++i) sum_.each[i] += values.each[i];
  }
  [[nodiscard]] __forceinline__ Vector total() const { return narrow(sum_); }

 private:
  Floats sum_ = widen(Sum<false>().total());
};

}  // namespace ingot::kernels::allreduce_fusion
