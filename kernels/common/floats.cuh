// Loading and comparing single floating-point values.
#pragma once

#include "kernels/common/element.h"

namespace ingot::kernels {

constexpr float kLargest = 0x1.FFFFFEp127F;
__forceinline__ float minus_infinity() { return __uint_as_float(0xFF800000); }

__forceinline__ float not_a_number() { return __uint_as_float(0x7FC00000); }

__forceinline__ float max_or_nan(float first, float second) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(first), "f"(second));
  return result;
}

__forceinline__ float min_or_nan(float first, float second) { return -max_or_nan(-first, -second); }

__forceinline__ float widen(Element type, u32 bits) {
  if (type == Element::bf16) return __uint_as_float(bits << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<u16>(bits)));
  return value;
}

__forceinline__ float load_element(const u8* row, Element type, u32 index) {
  return type == Element::fp32 ? reinterpret_cast<const float*>(row)[index]
                               : widen(type, reinterpret_cast<const u16*>(row)[index]);
}

// Keys order as their values do, and both zeros get the same one.
__forceinline__ u32 signed_key(float value) {
  const u32 bits = __float_as_uint(value + 0.0F);
  return bits ^ (static_cast<u32>(static_cast<i32>(bits) >> 31) | 0x80000000);
}

__forceinline__ float from_signed_key(u32 key) {
  return __uint_as_float(key >> 31 != 0 ? key ^ 0x80000000 : ~key);
}

}  // namespace ingot::kernels
