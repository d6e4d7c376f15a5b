// Reads a checkpoint's scales, whichever type they have.
#pragma once

#include "kernels/common/halves.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/moe_experts/params.h"

namespace ingot::kernels::moe_experts {

// Of E4M3 or E8M0.
__forceinline__ float scale_of_byte(ScaleType type, u32 code) {
  if (type == ScaleType::kE8m0) return from_ue8m0(code);
  if ((code & 0x7F) == 0x7F) return not_a_number();
  return unpack_fp16((code & 0x80) << 8 | (code & 0x7F) << 7).x * 0x1p8F;
}

__forceinline__ float saved_scale(const Source& source, u64 index) {
  const ScaleType type = source.scale_type;
  if (type <= ScaleType::kFp32)
    return load_element(source.scales + index * (type == ScaleType::kFp32 ? 4 : 2),
                        static_cast<Element>(type), 0);
  return scale_of_byte(type, source.scales[index]);
}

}  // namespace ingot::kernels::moe_experts
