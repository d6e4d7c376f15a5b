// From a token's value to its weight, and to its mass: the weight rounded to an integer below 2^38. Integers
// sum to the same in any order, so results depend neither on the program nor on the batch.
#pragma once

#include "kernels/sampling/span.cuh"

namespace ingot::kernels::sampling {

constexpr float kTopWeight = 0x1p37F;
// Anything less, and NaN, can never be drawn.
constexpr float kLowestLive = kLogits ? -kLargest : 0x1p-149F;
// A row whose maximum is less has no mass. Smaller probabilities could not be scaled up to kTopWeight.
constexpr float kLowestMaximum = kLogits ? -kLargest : 0x1p-89F;

__forceinline__ u64 mass_of(float weight) { return __float2ull_rn(weight); }

__forceinline__ float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

struct Weights {
  float maximum;
  float factor;
  // What the filters have left: a token must reach both.
  float lowest_value = kLowestLive;
  float lowest_weight = 0;

  // Probabilities are scaled by a power of two, which keeps their ratios exact.
  __forceinline__ Weights(float row_maximum, float temperature)
      : maximum(row_maximum),
        factor(kLogits ? fminf(1.442695041F / temperature, kLargest)
                       : __uint_as_float((2 * 127 + 37 - (__float_as_uint(row_maximum) >> 23)) << 23)) {}

  __forceinline__ float unfiltered(float value) const {
    if constexpr (!kLogits) return value * factor;
    return power_of_two((value - maximum) * factor) * kTopWeight;
  }

  __forceinline__ float operator()(float value) const {
    const float weight = unfiltered(value);
    return value >= lowest_value && (!kLogits || weight >= lowest_weight) ? weight : 0;
  }

  __forceinline__ void keep_all() {
    lowest_value = kLowestLive;
    lowest_weight = 0;
  }

  __forceinline__ void drop_below(float weight) {
    lowest_weight = fmaxf(lowest_weight, weight);
    // For probabilities one comparison then serves for both.
    if constexpr (!kLogits) lowest_value = fmaxf(lowest_value, __fmul_ru(weight, probability_of_unit()));
  }

  // The reciprocal of a power of two.
  __forceinline__ float probability_of_unit() const {
    return __uint_as_float((2 * 127 << 23) - __float_as_uint(factor));
  }

  // Includes every value whose unfiltered weight is from `low` to `high`, and few others.
  __forceinline__ Between values_weighing(float low, float high) const {
    if constexpr (!kLogits) {
      const float reciprocal = probability_of_unit();
      return {low * reciprocal, fminf(high * reciprocal, maximum)};
    }
    constexpr float kOctavesOfSlack = 1e-4F;
    const auto below_maximum = [&](float weight, float slack) {
      return (__log2f(weight / kTopWeight) + slack) / factor;
    };
    return {fmaxf(__fadd_rd(maximum, below_maximum(low, -kOctavesOfSlack)), -kLargest),
            fminf(fmaxf(__fadd_ru(maximum, below_maximum(high, kOctavesOfSlack)), -kLargest), maximum)};
  }

  __forceinline__ u64 mass(const float4& quad) const {
    const Weights& weight = *this;
    return mass_of(weight(quad.x)) + mass_of(weight(quad.y)) + mass_of(weight(quad.z)) +
           mass_of(weight(quad.w));
  }

  // `total` is the mass of the row before any filter.
  __forceinline__ float log_probability(float value, u64 total) const {
    const auto sum = static_cast<float>(total);
    if constexpr (!kLogits) return logf(value * factor / sum);
    return (value - maximum) * factor * 0.693147181F - logf(sum / kTopWeight);
  }
};

// A token is kept if the mass above it is less than this: top_p * total, rounded up, and at least 1.
__forceinline__ u64 nucleus_mass(float top_p, u64 total) {
  const u64 fraction = __float2ull_rn(fmaxf(top_p, 0) * 0x1p64F);
  const u64 mass = __umul64hi(fraction, total) + (fraction * total != 0 ? 1 : 0);
  return mass != 0 ? mass : 1;
}

}  // namespace ingot::kernels::sampling
