// Finds the first token at which the running mass exceeds a point.
#pragma once

#include "kernels/sampling/span.cuh"
#include "kernels/sampling/weights.cuh"

namespace ingot::kernels::sampling {

__forceinline__ Share total_mass(Team& team, Span& span, const Weights& weights) {
  u64 mass = 0;
  span.for_quads([&](const float4& quad, u32 /*token*/) { mass += weights.mass(quad); });
  return team.sum(mass);
}

// The lane whose mass holds the point, which becomes relative to that lane; or 32, and past all of them.
__forceinline__ u32 lane_holding(u64 mass, u64& point) {
  const u64 through = running_sum(mass);
  const u32 passed = __popc(ballot(through <= point));
  if (passed != 0) point -= from_lane(through, passed - 1);
  return passed;
}

// For the warp whose span holds the point, which counts from the span's start.
__forceinline__ Candidate token_at(Span& span, const Weights& weights, u64 point) {
  for (u32 chunk = 0;; ++chunk) {
    span.show(chunk);
    const u32 run = span.window_steps();
    u64 mass = 0;
    // Lanes start at different places in their runs of quads, which spreads them over the banks.
    u32 place = lane_index() % run;
#pragma unroll 4
    for (u32 i = 0; i < run; ++i) {
      mass += weights.mass(span.window()[lane_index() * run + place]);
      place = place + 1 == run ? 0 : place + 1;
    }
    u32 quad = lane_holding(mass, point) * run;
    if (quad == 32 * run && chunk + 1 < span.chunks()) continue;

    quad += lane_holding(lane_index() < run ? weights.mass(span.window()[quad + lane_index()]) : 0, point);
    const float value = reinterpret_cast<const float*>(span.window() + quad)[lane_index() % 4];
    const u32 within = lane_holding(mass_of(weights(value)), point);
    return {from_lane(value, within), span.window_start() + quad * 4 + within};
  }
}

}  // namespace ingot::kernels::sampling
