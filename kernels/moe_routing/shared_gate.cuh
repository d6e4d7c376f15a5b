// The sigmoid gate of a shared expert.
#pragma once

#include "kernels/common/quantize.cuh"
#include "kernels/moe_routing/params.h"

namespace ingot::kernels::moe_routing {

// The whole warp calls this.
__forceinline__ void gate_shared_expert(const SortParams& p, u32 token) {
  const DispatchParams& given = p.dispatch;
  const u16* const x = static_cast<const u16*>(given.x) + u64{token} * given.x_row_stride;
  float sum = 0;
#pragma unroll 8
  for (u32 column = lane_index() * 8; column < given.hidden; column += 32 * 8) {
    const uint4 a = *reinterpret_cast<const uint4*>(x + column);
    const uint4 b = *reinterpret_cast<const uint4*>(p.shared_gate + column);
    const auto add = [&](u32 of_a, u32 of_b) {
      const float2 first = unpack_pair(p.fp16, of_a);
      const float2 second = unpack_pair(p.fp16, of_b);
      sum = fmaf(first.y, second.y, fmaf(first.x, second.x, sum));
    };
    add(a.x, b.x);
    add(a.y, b.y);
    add(a.z, b.z);
    add(a.w, b.w);
  }
  sum = over_warp(sum, [](float a, float b) { return a + b; });
  if (lane_index() == 0) p.shared_weights[token] = sigmoid(sum);
}

}  // namespace ingot::kernels::moe_routing
