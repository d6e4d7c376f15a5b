// Floating-point formats narrower than FP32.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/emulator/fault.h"

namespace ingot::emulator {

// The only NaN that FP32 arithmetic gives.
constexpr u32 kCanonicalNan = 0x7FFFFFFF;

inline float canonical(float value) {
  return std::isnan(value) ? std::bit_cast<float>(kCanonicalNan) : value;
}

// kLargest is the code that too large a magnitude gets: infinity, or the greatest finite one.
template <u32 kExponentBits, u32 kFractionBits, u32 kLargest>
struct Format {
  static constexpr u32 kBits = 1 + kExponentBits + kFractionBits;
  static constexpr u32 kSign = 1U << (kBits - 1);
  static constexpr u32 kShift = 23 - kFractionBits;
  static constexpr u32 kRebias = (128 - (1U << (kExponentBits - 1))) << 23;
  // Adding this to a subnormal value leaves its code in the low bits.
  static constexpr float kSubnormalAnchor = std::bit_cast<float>(kRebias + ((1 + kShift) << 23));

  // Of the low bits.
  static float widen(u32 code) {
    const u32 magnitude = code & (kSign - 1);
    const float subnormal =
        std::bit_cast<float>(std::bit_cast<u32>(kSubnormalAnchor) + magnitude) - kSubnormalAnchor;
    u32 word =
        magnitude >> kFractionBits == 0 ? std::bit_cast<u32>(subnormal) : (magnitude << kShift) + kRebias;
    if (kBits == 16 && magnitude == kLargest) word = 0x7F800000;
    word |= (code & kSign) << (32 - kBits);
    return std::bit_cast<float>(magnitude > kLargest ? kCanonicalNan : word);
  }

  // To nearest, ties to even.
  static u32 narrow(float value) {
    const u32 word = std::bit_cast<u32>(std::abs(value));
    const u32 subnormal =
        std::bit_cast<u32>(std::abs(value) + kSubnormalAnchor) - std::bit_cast<u32>(kSubnormalAnchor);
    const u32 normal = (word - kRebias + (1U << (kShift - 1)) - 1 + (word >> kShift & 1)) >> kShift;
    const u32 magnitude = word < kRebias + (1U << 23) ? subnormal : normal < kLargest ? normal : kLargest;
    return std::isnan(value) ? kSign - 1 : magnitude | (std::bit_cast<u32>(value) >> (32 - kBits) & kSign);
  }

  static u32 narrow_pair(float high, float low) { return narrow(high) << kBits | narrow(low); }
};

using Bf16 = Format<8, 7, 0x7F80>;
using F16 = Format<5, 10, 0x7C00>;
using E4m3 = Format<4, 3, 0x7E>;
using E2m1 = Format<2, 1, 0x7>;

}  // namespace ingot::emulator
