// A warp's consecutive tokens of a row. If they fit its window of shared memory they are read once.
#pragma once

#include "kernels/sampling/elements.cuh"
#include "kernels/sampling/team.cuh"

namespace ingot::kernels::sampling {

// Tests for Span::for_tokens_where. Each gives a margin, whose sign is clear for every value that passes. NaN
// may pass.
struct AtLeast {
  float minus_low;

  // Never -0, so that -0 is not below 0.
  __forceinline__ explicit AtLeast(float low) : minus_low(0.0F - low) {}
  __forceinline__ float margin(float value) const { return value + minus_low; }
};

// Also passes values within a rounding error of the ends.
struct Between {
  float middle;
  float radius;

  __forceinline__ Between(float low, float high)
      : middle(low / 2 + high / 2), radius(fmaxf(fabsf(high - middle), fabsf(low - middle))) {}
  __forceinline__ float margin(float value) const { return radius - fabsf(value - middle); }
};

template <class Row>
class Span {
 public:
  __forceinline__ Span(const Row& row, u32 vocabulary)
      : row_(row), steps_(ceil_div(vocabulary, kBlocks * kWarps * 128)), warp_(warp_index()) {
    if (steps_ > kWindowSteps && elect_one())
      row_.prefetch(start() + kWindowSteps * 128, start() + steps_ * 128);
    load(window_steps());
  }

  __forceinline__ u32 chunks() const { return ceil_div(steps_, kWindowSteps); }

  // These three describe the chunk that is in the window.
  __forceinline__ float4* window() const { return shared().windows[warp_]; }
  __forceinline__ u32 window_steps() const { return min(kWindowSteps, steps_ - chunk_ * kWindowSteps); }
  __forceinline__ u32 window_start() const { return start() + chunk_ * kWindowSteps * 128; }

  // A short last chunk leaves the rest of the one before it in the window. So a row that is a little too long
  // costs only a little more.
  __forceinline__ void show(u32 chunk) {
    if (chunk == chunk_) return;
    const u32 overwritten = chunk + 1 == chunk_ && chunks() == 2 ? window_steps() : kWindowSteps;
    chunk_ = chunk;
    load(min(overwritten, window_steps()));
  }

  // Calls visit(quad, first token) for this thread's quads.
  template <u32 kUnroll = 2, class Visit>
  __forceinline__ void for_quads(Visit visit) {
    for_windows([&](const float4* slots, u32 steps, u32 first) {
#pragma unroll kUnroll
      for (u32 step = 0; step < steps; ++step) visit(float4{slots[step * 32]}, first + step * 128);
    });
  }

  // Calls visit(array of candidates) with this thread's tokens that pass, and NaN. The others cost two or
  // three instructions each, and no branch.
  template <int kAtOnce = 1, class Test, class Visit>
  __forceinline__ void for_tokens_where(const Test& test, Visit visit) {
    constexpr u32 kStepsInWord = 8;
    // It depends on Row, so as to spare a step, which has no Span.
    static_assert(kWindowSteps % kStepsInWord == 0 || sizeof(Row) == 0);
    for_windows([&](const float4* slots, u32 steps, u32 first) {
#pragma unroll 1
      for (u32 done = 0; done < steps;
           done += kStepsInWord, slots += kStepsInWord * 32, first += kStepsInWord * 128) {
        u32 failed = 0;
        const auto mark = [&](float value) {
          failed = __funnelshift_l(__float_as_uint(test.margin(value)), failed, 1);
        };
        // Past the last step this reads what is no token, and is masked out below.
#pragma unroll
        for (u32 step = kStepsInWord; step-- > 0;) {
          const float4 quad = slots[step * 32];
          mark(quad.w);
          mark(quad.z);
          mark(quad.y);
          mark(quad.x);
        }
        u32 passed = ~failed & 0xFFFFFFFF >> (32 - 4 * min(steps - done, kStepsInWord));
        // Lanes that have run out go on with NaN: a warp that diverges here is slow to come together again.
        const auto next = [&] {
          const u32 bit = 31 - __clz(passed);
          const u32 place = bit * 33 & 0x383;  // bit / 4 * 128 + bit % 4
          const Candidate token{passed != 0 ? reinterpret_cast<const float*>(slots)[place] : not_a_number(),
                                first + place};
          passed &= ~(1U << bit % 32);
          return token;
        };
#pragma unroll 1
        for (int left = static_cast<int>(__reduce_max_sync(kAllLanes, static_cast<u32>(__popc(passed))));
             left > 0; left -= kAtOnce) {
          Candidate tokens[kAtOnce];
#pragma unroll
          for (Candidate& token : tokens) token = next();
          visit(tokens);
        }
      }
    });
  }

 private:
  __forceinline__ u32 start() const { return (block_rank() * kWarps + warp_) * steps_ * 128; }

  // Starts with the chunk that is at hand.
  template <class Visit>
  __forceinline__ void for_windows(Visit visit) {
    for (u32 left = chunks();; show(chunk_ + 1 == chunks() ? 0 : chunk_ + 1)) {
      visit(window() + lane_index(), window_steps(), window_start() + lane_index() * 4);
      if (--left == 0) return;
    }
  }

  __forceinline__ void load(u32 steps) {
    __syncwarp();
    row_.load(window() + lane_index(), steps, window_start() + lane_index() * 4);
    __syncwarp();
  }

  Row row_;
  u32 steps_;
  u32 warp_;
  u32 chunk_ = 0;
};

}  // namespace ingot::kernels::sampling
