// A dense layer that is packed as mm_fp4 reads it: rows of codes, 128x4 scales, and alpha. Host and device
// both compile this file.
#pragma once

#include "kernels/common/fp4_scales.h"

namespace ingot::kernels::moe_experts {

// Both sizes are multiples of 32, which aligns each part.
struct Fp4Matrix {
  u32 n;
  u32 k;
  bool mx;

  [[nodiscard]] constexpr Fp4ScaleMap map() const { return {Fp4Layout::k128x4, k / fp4_block(mx)}; }
  [[nodiscard]] constexpr u64 scales_offset() const { return u64{n} * k / 2; }
  [[nodiscard]] constexpr u64 alpha_offset() const { return scales_offset() + map().bytes(n); }
  [[nodiscard]] constexpr u64 bytes() const { return alpha_offset() + sizeof(float); }
};

}  // namespace ingot::kernels::moe_experts
