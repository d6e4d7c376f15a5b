// Chooses a token's experts from its logits, with one warp. ingot/moe.h has the rules.
//
// Lane i knows the best expert that is left among i, i + 32, and so on. Each round takes the best of those,
// and the whole warp finds that lane's next, so a round's time does not grow with the number of experts.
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
  __forceinline__ Choice choose(const RouterParams& p, u32 token) {
    __syncwarp();
    const float top = load(p, token);
    if (!isfinite(top)) return {lane_index(), not_a_number(), false};
    // Where only the chosen experts' ratios matter, the softmax needs no denominator.
    const bool summed = p.scoring == Scoring::kSoftmax && (p.bias != nullptr || !p.renormalize);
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

    __forceinline__ Candidate best_of_lanes() const {
      const u32 best = __reduce_max_sync(kAllLanes, key);
      return {best, __reduce_min_sync(kAllLanes, key == best ? expert : ~0U)};
    }
  };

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

  static constexpr u32 kInFlight = 8;

  // A lane's elements from `first` on, 32 apart. It reads halves, so that no type needs a branch.
  struct Elements {
    u32 low[kInFlight] = {};
    u32 high[kInFlight] = {};

    __forceinline__ void load(const u8* row, Element type, u32 first, u32 count) {
      const u32 wide = type == Element::fp32 ? 1 : 0;
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i) {
        const u16* const halves =
            reinterpret_cast<const u16*>(row) + (min(first + 32 * i, count - 1) << wide);
        low[i] = halves[0];
        high[i] = halves[wide];
      }
    }

    __forceinline__ float operator()(Element type, u32 i) const {
      const float other = __uint_as_float(high[i] << 16 | (type == Element::fp32 ? low[i] : 0));
      return type == Element::fp16 ? widen(type, high[i]) : other;
    }
  };

  // Leaves any bias in the keys, or else the logits' own. Returns the greatest logit, which is not finite for
  // a token that is invalid.
  __forceinline__ float load(const RouterParams& p, u32 token) {
    float top = minus_infinity();
    bool bad = false;
#pragma unroll 1
    for (u32 first = lane_index(); first < p.experts; first += 32 * kInFlight) {
      Elements logits;
      Elements biases;
      logits.load(p.logits + token * p.logit_row_bytes, p.logit_type, first, p.experts);
      if (p.bias != nullptr) biases.load(p.bias, p.bias_type, first, p.experts);
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i) {
        const float logit = logits(p.logit_type, i);
        const float bias = biases(p.bias_type, i);
        logits_[first + 32 * i] = logit;
        key(first + 32 * i) = p.bias != nullptr ? __float_as_uint(bias) : signed_key(logit);
        top = fmaxf(top, logit);
        bad |= !(max_or_nan(logit, bias) <= kLargest);
      }
    }
    return from_signed_key(__reduce_max_sync(kAllLanes, bad ? ~0U : signed_key(top)));
  }

  // Lane g ranks group g.
  __forceinline__ void drop_groups(const RouterParams& p) {
    const u32 size = p.experts / p.groups;
    u32 first = kGone;
    u32 second = kGone;
#pragma unroll 8
    for (u32 i = 0; i < size; ++i) {
      const u32 each = key(min(lane_index(), p.groups - 1) * size + i);
      second = max(second, min(first, each));
      first = max(first, each);
    }
    const u32 own = p.bias == nullptr ? first : signed_key(from_signed_key(first) + from_signed_key(second));
    u32 ahead = 0;
#pragma unroll 8
    for (u32 group = 0; group < p.groups; ++group) {
      const u32 other = from_lane(own, group);
      ahead += other > own || (other == own && group < lane_index()) ? 1 : 0;
    }
    __syncwarp();
    for_each_lane(lane_index() < p.groups && ahead >= p.top_groups, [&](u32 group) {
#pragma unroll 1
      for (u32 i = lane_index(); i < size; i += 32) key(group * size + i) = kGone;
    });
    __syncwarp();
  }

  // Returns the j-th best expert in lane j.
  __forceinline__ u32 take_best(const RouterParams& p) {
    Candidate own{kGone, 0};
#pragma unroll 4
    for (u32 expert = lane_index(); expert < p.experts; expert += 32) {
      if (key(expert) > own.key) own = {key(expert), expert};
    }
    __syncwarp();
    u32 chosen = 0;
#pragma unroll 1
    for (u32 j = 0; j < p.top_k; ++j) {
      const u32 best = own.best_of_lanes().expert;
      if (lane_index() == j) chosen = best;
      // From here on, only this lane touches this key.
      const u32 expert = lane_index() * 32 + best % 32;
      if (expert == best) key(expert) = kGone;
      const Candidate next = Candidate{expert < p.experts ? key(expert) : kGone, expert}.best_of_lanes();
      if (lane_index() == best % 32) own = next;
    }
    return chosen;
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

// For a block that must know the choices of all tokens.
template <u32 kBlockWarps>
struct FewTokensRouter {
  u32 ids[kMostFusedTokens * kMostTopK];
  Router routers[kBlockWarps];

  // The whole block calls this. The first block writes the choices out.
  __forceinline__ void choose_all(const RouterParams& p, const LaunchState& launch) {
    const u32 warp = warp_index();
#pragma unroll 1
    for (u32 token = warp; token < p.tokens; token += kBlockWarps) {
      const Choice choice = routers[warp].choose(p, token);
      if (lane_index() < p.top_k) ids[token * p.top_k + lane_index()] = choice.expert;
      if (blockIdx.x == 0) store_choice(p, launch, token, choice);
    }
    __syncthreads();
  }
};

}  // namespace ingot::kernels::moe_routing
