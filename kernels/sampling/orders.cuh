// How top-k and top-p rank tokens. An order gives each value that it admits a key, and a weight of
// units(key) << scale(key). The keys of a histogram's bin share a scale.
#pragma once

#include "kernels/sampling/weights.cuh"

namespace ingot::kernels::sampling {

// Top-k: tokens are ordered by their values as given, and each weighs 1.
struct ByCount {
  static constexpr bool kCarries = false;
  // The first round's bins: 16 to an octave of logits, or 2 to an octave of probabilities.
  static constexpr u32 kFirstShift = kLogits ? 19 : 22;
  u32 top_k;

  static __forceinline__ bool admits(float /*value*/) { return true; }
  static __forceinline__ u32 key(float value) { return kLogits ? signed_key(value) : __float_as_uint(value); }
  static __forceinline__ float value(u32 key) {
    return kLogits ? from_signed_key(key) : __uint_as_float(key);
  }
  static __forceinline__ u32 lowest_key() { return key(kLowestLive); }
  static __forceinline__ u32 highest_key(float maximum) { return key(maximum); }
  static __forceinline__ u32 units(u32 /*key*/) { return 1; }
  static __forceinline__ u32 scale(u32 /*key*/) { return 0; }
  __forceinline__ u64 target(u64 total) const { return top_k < total ? top_k : total; }
};

// Top-p: tokens are ordered by their weights, and each weighs its mass. Shared memory has no 64-bit addition,
// so a mass counts in units of its last place, or of 1 if that is more.
struct ByMass {
  static constexpr bool kCarries = true;
  // Four bins to an octave, from the top of one. The last bin, which takes all the rest, is below 2^24.
  static constexpr u32 kFirstShift = 21;
  static constexpr u32 kFraction = 0x7FFFFF;
  static constexpr u32 kWholeExponent = 127 + 23;
  Weights weights;
  float top_p;

  __forceinline__ bool admits(float value) const { return value >= weights.lowest_value; }
  __forceinline__ u32 key(float value) const { return __float_as_uint(weights.unfiltered(value)); }
  static __forceinline__ u32 lowest_key() { return __float_as_uint(0.5F); }
  static __forceinline__ u32 highest_key(float /*maximum*/) {
    return __float_as_uint(kTopWeight) | kFraction;
  }
  static __forceinline__ u32 units(u32 key) {
    // (key & fraction) | exponent, which the compiler would make two instructions.
    u32 significand;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;"
        : "=r"(significand)
        : "r"(key), "r"(kFraction), "r"(kWholeExponent << 23));
    return __float2uint_rn(__uint_as_float(min(key, significand)));
  }
  static __forceinline__ u32 scale(u32 key) { return max(key >> 23, kWholeExponent) - kWholeExponent; }
  __forceinline__ u64 target(u64 total) const { return nucleus_mass(top_p, total); }
};

template <class Order>
__forceinline__ u64 weight_of(u32 key) {
  return u64{Order::units(key)} << Order::scale(key);
}

// Both ends are included.
struct KeyRange {
  u32 low;
  u32 high;

  __forceinline__ u32 depth(u32 key) const { return high - key; }

  template <class Order>
  __forceinline__ bool holds(const Order& order, float value) const {
    return order.admits(value) && depth(order.key(value)) <= depth(low);
  }
};

}  // namespace ingot::kernels::sampling
