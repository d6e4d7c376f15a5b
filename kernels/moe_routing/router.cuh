// Chooses a token's experts from its logits, with one warp. ingot/moe.h has the rules.
//
// Each lane has a range of the experts, and knows the two best that are left there. Each round takes the best
// of those. If a lane runs out, the whole warp finds its next, so no round's time grows with the experts.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/floats.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/moe_routing/params.h"

namespace ingot::kernels::moe_routing {

// Lane j's is the token's j-th.
struct Choice {
  u32 expert;
  float weight;
  bool valid;
};

// The experts' weights have pushed it out of L2, which is coherent, so this may precede the PDL wait.
__forceinline__ void prefetch_bias(const RouterParams& p) {
  const u32 bytes = p.experts * (p.bias_type == Element::fp32 ? 4 : 2);
  if (p.bias != nullptr && threadIdx.x * 32 < bytes) prefetch_to_l2(p.bias + threadIdx.x * 32);
}

// One warp's shared memory. The whole warp calls each function.
class Router {
 public:
  // Unless it `weighs`, a valid choice's weight is 0.
  __forceinline__ Choice choose(const RouterParams& p, u32 token, bool weighs = true) {
    __syncwarp();
    const float top = load(p, token);
    if (!isfinite(top)) return {lane_index(), not_a_number(), false};
    // Where only the chosen experts' ratios matter, the softmax needs no denominator.
    const bool summed = p.scoring == Scoring::kSoftmax && (p.bias != nullptr || (weighs && !p.renormalize));
    float total = 1;
    if (summed) {
      total = 0;
      for (u32 expert = lane_index(); expert < p.experts; expert += 32) total += expf(logits_[expert] - top);
      total = sum_of_lanes(total);
    }
    // With no bias the logits give the order, which rounded scores would turn into ties.
    if (p.bias != nullptr) {
      with_score(p.scoring, top, total, [&](auto score) {
#pragma unroll 4
        for (u32 expert = lane_index(); expert < p.experts; expert += 32)
          key(expert) = signed_key(score(logits_[expert]) + __uint_as_float(key(expert)));
      });
    }
    __syncwarp();
    if (p.top_groups < p.groups) drop_groups(p);

    const u32 expert = take_best(p);
    float weight = 0;
    if (!weighs) return {expert, weight, true};
    with_score(p.scoring, top, total,
               [&](auto score) { weight = lane_index() < p.top_k ? score(logits_[expert]) : 0; });
    if (p.renormalize) weight /= sum_of_lanes(weight) + 1e-20F;
    return {expert, weight * p.scaling_factor, true};
  }

 private:
  // Below the key of any value.
  static constexpr u32 kGone = 0;

  struct Candidate {
    u32 key;
    u32 expert;
  };

  // A bit for each lane that has the greatest.
  static __forceinline__ u32 lanes_with_best(u32 key) {
    return ballot(key == __reduce_max_sync(kAllLanes, key));
  }

  static __forceinline__ float sum_of_lanes(float value) {
    return over_warp(value, [](float x, float y) { return x + y; });
  }

  // Runs `body(score)`. One warp's time is all latency, so its loops must be free of branches.
  static __forceinline__ void with_score(Scoring scoring, float top, float total, auto body) {
    if (scoring == Scoring::kSqrtSoftplus)
      return body([](float logit) { return sqrtf(logit > 20 ? logit : log1pf(expf(logit))); });
    const bool softmax = scoring == Scoring::kSoftmax;
    body([=](float logit) {
      const float power = expf(softmax ? logit - top : -logit);
      return ratio(softmax ? power : 1, softmax ? total : 1 + power);
    });
  }

  // Rounded as a division is, but with no slow path. The divisor is at least 1, and may be infinite.
  static __forceinline__ float ratio(float dividend, float divisor) {
    float inverse;
    asm("rcp.approx.f32 %0, %1;" : "=f"(inverse) : "f"(divisor));
    divisor = fminf(divisor, kLargest);
    inverse = fmaf(fmaf(-divisor, inverse, 1), inverse, inverse);
    const float estimate = dividend * inverse;
    return fmaf(fmaf(-divisor, estimate, dividend), inverse, estimate);
  }

  // Padded, so that neither a lane's experts nor those of 32 lanes share a bank.
  __forceinline__ u32& key(u32 expert) { return keys_[expert + expert / 32]; }
  // In that padding.
  __forceinline__ u32& chosen(u32 j) { return keys_[j * 33 + 32]; }

  // A lane's elements from `first` on, 32 apart, as many as one trip to memory brings. They go by fours, so
  // that few experts take few instructions.
  struct Elements {
    static constexpr u32 kMost = 16;
    u32 bits[kMost] = {};

    static __forceinline__ void for_each(u32 first, u32 count, auto body) {
#pragma unroll
      for (u32 i = 0; i < kMost; ++i) {
        if (i != 0 && i % 4 == 0 && first + 32 * i >= count) break;
        body(i, first + 32 * i + lane_index());
      }
    }

    template <class Stored>
    __forceinline__ void load_as(const u8* row, u32 first, u32 count) {
      for_each(first, count, [&](u32 i, u32 index) {
        bits[i] = reinterpret_cast<const Stored*>(row)[min(index, count - 1)];
      });
    }

    __forceinline__ void load(const u8* row, Element type, u32 first, u32 count) {
      type == Element::fp32 ? load_as<u32>(row, first, count) : load_as<u16>(row, first, count);
    }

    __forceinline__ float operator()(Element type, u32 i) const {
      const float other = __uint_as_float(bits[i] << (type == Element::fp32 ? 0 : 16));
      return type == Element::fp16 ? widen(Element::fp16, bits[i]) : other;
    }
  };

  // Leaves any bias in the keys, or else the logits' own. Returns the greatest logit, which is not finite for
  // a token that is invalid.
  __forceinline__ float load(const RouterParams& p, u32 token) {
    float top = minus_infinity();
    float top_bias = 0;
#pragma unroll 1
    for (u32 first = 0; first < p.experts; first += 32 * Elements::kMost) {
      Elements logits;
      Elements biases;
      logits.load(p.logits + token * p.logit_row_bytes, p.logit_type, first, p.experts);
      if (p.bias != nullptr) biases.load(p.bias, p.bias_type, first, p.experts);
      Elements::for_each(first, p.experts, [&](u32 i, u32 expert) {
        const float logit = logits(p.logit_type, i);
        logits_[expert] = logit;
        key(expert) = signed_key(logit);
        top = max_or_nan(top, logit);
      });
      if (p.bias == nullptr) continue;
      Elements::for_each(first, p.experts, [&](u32 i, u32 expert) {
        key(expert) = __float_as_uint(biases(p.bias_type, i));
        top_bias = max_or_nan(top_bias, biases(p.bias_type, i));
      });
    }
    const bool bad = !(max_or_nan(top, top_bias) <= kLargest);
    return from_signed_key(__reduce_max_sync(kAllLanes, bad ? ~0U : signed_key(top)));
  }

  // Lane g ranks group g. The lanes after the groups' share their search.
  __forceinline__ void drop_groups(const RouterParams& p) {
    const u32 size = p.experts / p.groups;
    const u32 span_bits = 32 - __clz(p.groups - 1);
    const u32 own_group = lane_index() & ((1U << span_bits) - 1);
    const u32 start = min(own_group, p.groups - 1) * size;
    u32 first = kGone;
    u32 second = kGone;
    const auto take = [&](u32 each) {
      second = max(second, min(first, each));
      first = max(first, each);
    };
#pragma unroll 4
    for (u32 i = lane_index() >> span_bits; i < size; i += 32 >> span_bits) take(key(start + i));
#pragma unroll 1
    for (i32 distance = 1 << span_bits; distance < 32; distance *= 2) {
      second = max(second, __shfl_xor_sync(kAllLanes, second, distance));
      take(__shfl_xor_sync(kAllLanes, first, distance));
    }
    const u32 own = p.bias == nullptr ? first : signed_key(from_signed_key(first) + from_signed_key(second));
    u32 ahead = 0;
#pragma unroll 8
    for (u32 group = 0; group < p.groups; ++group) {
      const u32 other = from_lane(own, group);
      ahead += other > own || (other == own && group < lane_index()) ? 1 : 0;
    }
    __syncwarp();
    const u32 dropped = ballot(lane_index() < p.groups && ahead >= p.top_groups);
    if ((dropped >> own_group & 1) != 0) {
#pragma unroll 4
      for (u32 i = lane_index() >> span_bits; i < size; i += 32 >> span_bits) key(start + i) = kGone;
    }
    __syncwarp();
  }

  // Returns the j-th best expert in lane j.
  __forceinline__ u32 take_best(const RouterParams& p) {
    const u32 range = ceil_div(p.experts, 32U);
    Candidate own{kGone, 0};
    Candidate spare = own;
#pragma unroll 4
    for (u32 i = 0; i < range; ++i) {
      const u32 expert = lane_index() * range + i;
      const Candidate each{expert < p.experts ? key(expert) : kGone, expert};
      spare = each.key > own.key ? own : each.key > spare.key ? each : spare;
      own = each.key > own.key ? each : own;
    }
    u32 spent = 0;  // a bit for each lane that has no spare
#pragma unroll 1
    for (u32 j = 0; j < p.top_k; ++j) {
      const u32 best = lanes_with_best(own.key);
      const u32 winner = best & -best;
      const bool wins = winner == 1U << lane_index();
      if (wins) {
        chosen(j) = own.expert;
        key(own.expert) = kGone;
        own = spare;
      }
      if ((spent & winner) != 0) {
        __syncwarp();
        const u32 first = (__ffs(winner) - 1) * range;
        const bool exists = lane_index() < range && first + lane_index() < p.experts;
        const u32 next = first + __ffs(lanes_with_best(exists ? key(first + lane_index()) : kGone)) - 1;
        if (wins) own = {key(next), next};
      }
      spent |= winner;
    }
    __syncwarp();
    return lane_index() < p.top_k ? chosen(lane_index()) : 0;
  }

  float logits_[kMostRouted];
  u32 keys_[kMostRouted / 32 * 33];
};

// The whole warp calls this.
__forceinline__ void store_choice(const RouterParams& p, const LaunchState& launch, u32 token,
                                  const Choice& choice) {
  if (lane_index() >= p.top_k) return;
  const u32 slot = token * p.top_k + lane_index();
  if (p.wide_ids) {
    static_cast<i64*>(p.ids)[slot] = choice.expert;
  } else {
    static_cast<u32*>(p.ids)[slot] = choice.expert;
  }
  p.weights[slot] = choice.weight;
  if (!choice.valid && lane_index() == 0) count_invalid(launch, Cause::kRouterLogit);
}

}  // namespace ingot::kernels::moe_routing
