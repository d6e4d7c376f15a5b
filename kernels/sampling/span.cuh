// A warp's consecutive tokens of a row. If they fit its window of shared memory they are read once.
#pragma once

#include "kernels/sampling/elements.cuh"
#include "kernels/sampling/team.cuh"

namespace ingot::kernels::sampling {

class Span {
 public:
  __forceinline__ Span(const Params& p, u32 row)
      : p_(p), row_(row), steps_(ceil_div(p.vocabulary, kBlocks * kWarps * 128)), warp_(warp_index()) {
    load(0);
  }

  __forceinline__ u32 chunks() const { return ceil_div(steps_, kWindowSteps); }

  // These three describe the chunk that is in the window.
  __forceinline__ float4* window() const { return shared().windows[warp_]; }
  __forceinline__ u32 window_steps() const { return min(kWindowSteps, steps_ - chunk_ * kWindowSteps); }
  __forceinline__ u32 window_start() const {
    return ((block_rank() * kWarps + warp_) * steps_ + chunk_ * kWindowSteps) * 128;
  }

  __forceinline__ void show(u32 chunk) {
    if (chunk != chunk_) load(chunk);
  }

  // Calls visit(quad, first token) for this thread's quads, starting with the chunk that is at hand.
  template <class Visit>
  __forceinline__ void for_quads(Visit visit) {
    for (u32 left = chunks();; load(chunk_ + 1 == chunks() ? 0 : chunk_ + 1)) {
      const u32 first = window_start() + lane_index() * 4;
      const float4* slots = window() + lane_index();
      const u32 steps = window_steps();
#pragma unroll 2
      for (u32 step = 0; step < steps; ++step) visit(float4{slots[step * 32]}, first + step * 128);
      if (--left == 0) return;
    }
  }

  // Calls visit(value, token).
  template <class Visit>
  __forceinline__ void for_tokens(Visit visit) {
    for_quads([&](const float4& quad, u32 token) {
      visit(quad.x, token);
      visit(quad.y, token + 1);
      visit(quad.z, token + 2);
      visit(quad.w, token + 3);
    });
  }

 private:
  __forceinline__ void load(u32 chunk) {
    chunk_ = chunk;
    __syncwarp();
    load_quads(window() + lane_index(), window_steps(), p_.input + row_ * p_.input_row_bytes, p_.input_type,
               window_start() + lane_index() * 4, p_.vocabulary);
    __syncwarp();
  }

  const Params& p_;
  u32 row_;
  u32 steps_;
  u32 warp_;
  u32 chunk_ = 0;
};

}  // namespace ingot::kernels::sampling
