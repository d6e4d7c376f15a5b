// The passes that every sampler makes: a row's maximum, its mass, and the token at a random point of that.
#pragma once

#include "kernels/common/invalid.cuh"
#include "kernels/sampling/philox.h"
#include "kernels/sampling/weights.cuh"

namespace ingot::kernels::sampling {

constexpr u32 kNoToken = kInvalidWord;  // -1

// An output's random numbers. With a seed of its own, they do not depend on where it is in the batch.
class Stream {
 public:
  __forceinline__ Stream(const Params& p, u32 output)
      : seed_(p.seed.of(output)), offset_(p.offset.of(output)), position_(p.seed.stride != 0 ? 0 : output) {}

  __forceinline__ PhiloxBlock block(u32 index) const {
    return philox(seed_, {offset_, u64{index} << 32 | position_});
  }
  __forceinline__ u64 next_offset() const { return offset_ + 1; }
  __forceinline__ Stream& advance(u32 draws) {
    offset_ += draws;
    return *this;
  }

  // Passing through shared memory puts this block's reading of the offset before the team's next exchange,
  // after which the offset may be advanced and the number read.
  __forceinline__ void post_draw(u64 PhiloxBlock::*half) const {
    if (threadIdx.x == 0) shared().random = block(0).*half;
  }

 private:
  u64 seed_;
  u64 offset_;
  u32 position_;
};

// Rounding may take one a little past 1.
__forceinline__ bool is_probability(float value) { return value >= 0 && value <= 1.01F; }

// The test of a draft token. Rounding down keeps the product below `draft`, so equal probabilities always
// pass.
__forceinline__ bool is_accepted(u64 random, float draft, float target) {
  return __fmul_rz(__ull2float_rz(random) * 0x1p-64F, draft) < target;
}

struct Survey {
  float maximum;      // NaN aside
  float own_maximum;  // of this thread's tokens
  bool any_bad;       // NaN, or a negative probability
};

// The greater, unless either is NaN or a probability with its sign set, which as an integer is greater still.
__forceinline__ float max_or_suspect(float first, float second) {
  if constexpr (kLogits) return max_or_nan(first, second);
  return __uint_as_float(max(__float_as_uint(first), __float_as_uint(second)));
}

__forceinline__ Survey survey(Team& team, auto& span) {
  float own = least_score();
  span.template for_quads<4>([&](const float4& quad, u32 /*token*/) {
    own = max_or_suspect(max_or_suspect(own, max_or_suspect(quad.x, quad.y)), max_or_suspect(quad.z, quad.w));
  });
  bool any_bad = false;
  if (ballot(kLogits ? own != own : __float_as_uint(own) > __float_as_uint(kLargest)) != 0) {
    own = least_score();
    span.template for_quads<1>([&](const float4& quad, u32 /*token*/) {
      own = fmaxf(fmaxf(own, fmaxf(quad.x, quad.y)), fmaxf(quad.z, quad.w));
      const float least = least_score();
      if (!(quad.x >= least && quad.y >= least && quad.z >= least && quad.w >= least)) any_bad = true;
    });
  }
  const uint2 found = team.maxima({signed_key(own), any_bad});
  return {from_signed_key(found.x), own, found.y != 0};
}

__forceinline__ u32 first_maximum(Team& team, auto& span, float maximum) {
  u32 first = 0xFFFFFFFF;
  span.for_tokens_where(AtLeast(maximum), [&](const Candidate(&found)[1]) {
    if (found[0].value == maximum) first = min(first, found[0].token);
  });
  return ~team.maxima({~first, 0}).x;
}

__forceinline__ Share total_mass(Team& team, auto& span, const Weights& weights, const Share& block = {}) {
  u64 mass = 0;
  span.for_quads([&](const float4& quad, u32 /*token*/) { mass += weights.mass(quad); });
  return team.sum(mass, block);
}

// The lane whose mass holds the point, which becomes relative to that lane; or 32, and past all of them.
__forceinline__ u32 lane_holding(u64 mass, u64& point, u64 (*running_sum)(u64) = inclusive_sum) {
  const u64 through = running_sum(mass);
  const u32 passed = __popc(ballot(through <= point));
  if (passed != 0) point -= from_lane(through, passed - 1);
  return passed;
}

// For the warp whose span holds the point, which counts from the span's start.
__forceinline__ Candidate token_at(auto& span, const Weights& weights, u64 point) {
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

// One thread of the team calls emit(candidate), with the first token at which the running mass exceeds its
// share of `random`.
__forceinline__ void draw(auto& span, const Weights& weights, const Share& share, u64 random, auto emit) {
  if (!share.holds(random)) return;
  const Candidate drawn = token_at(span, weights, share.point(random));
  if (lane_index() == 0) emit(drawn);
}

}  // namespace ingot::kernels::sampling
