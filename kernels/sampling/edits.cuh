// Masks, biases and penalties, applied to a warp's window as it is loaded. The whole warp calls each
// function, and a lane changes only the quads that it loaded: those from `first`, 128 tokens apart.
#pragma once

#include "kernels/sampling/draw.cuh"
#include "kernels/sampling/step_params.h"

namespace ingot::kernels::sampling {

constexpr u32 kNoSlot = 0xFFFFFFFF;

struct Quads {
  float4* slots;
  u32 steps;
  u32 first;

  __forceinline__ bool in_window(u32 token) const { return token - (first - lane_index() * 4) < steps * 128; }

  // Calls change(quad, fetch(token), token) for each quad, with its first token. Several fetches are in
  // flight.
  template <u32 kInFlight>
  __forceinline__ void update(auto fetch, auto change) const {
#pragma unroll 1
    for (u32 begin = 0; begin < steps; begin += kInFlight) {
      decltype(fetch(0)) fetched[kInFlight];
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i) fetched[i] = fetch(first + min(begin + i, steps - 1) * 128);
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i) {
        if (begin + i < steps) change(slots[(begin + i) * 32], fetched[i], first + (begin + i) * 128);
      }
    }
  }
};

// The bits of a quad's tokens, from the lowest.
__forceinline__ u32 quad_bits(const i32* mask, u32 token, u32 vocabulary) {
  return mask != nullptr && token < vocabulary ? static_cast<u32>(mask[token / 32]) >> token % 32 & 15 : 0;
}

__forceinline__ void apply_bitmask(Quads quads, const i32* mask, u32 vocabulary) {
  quads.update<8>([&](u32 token) { return quad_bits(mask, token, vocabulary); },
                  [](float4& quad, u32 allowed, u32 /*token*/) {
                    if (allowed == 15) return;
                    const auto masked = [&](float value, u32 bit) {
                      return (allowed & bit) != 0 ? value : minus_infinity();
                    };
                    quad = {masked(quad.x, 1), masked(quad.y, 2), masked(quad.z, 4), masked(quad.w, 8)};
                  });
}

// Adds the biases in the list's order, or with none bans the tokens.
__noinline__ void apply_list(Quads quads, const i32* tokens, const float* biases, u32 length) {
#pragma unroll 1
  for (u32 begin = 0; begin < length; begin += 32) {
    const u32 entry = begin + lane_index();
    const u32 token = entry < length ? tokens[entry] : kNoToken;
    const float bias = biases != nullptr && entry < length ? biases[entry] : 0;
    for (u32 left = ballot(quads.in_window(token)); left != 0; left &= left - 1) {
      const u32 place = from_lane(token, __ffs(left) - 1) - quads.first;
      const float added = from_lane(bias, __ffs(left) - 1);
      if (place % 128 >= 4) continue;
      float& value = reinterpret_cast<float*>(quads.slots + place / 128 * 32)[place % 128];
      value = biases != nullptr ? value + added : minus_infinity();
    }
  }
}

struct Penalties {
  float repetition;
  float frequency;
  float presence;

  __forceinline__ Penalties(const Edits& edits, u32 slot)
      : repetition(edits.repetition.of(slot)),
        frequency(edits.frequency.of(slot)),
        presence(edits.presence.of(slot)) {}

  __forceinline__ bool sound() const {
    return repetition > 0 && repetition <= kLargest && fabsf(frequency) <= kLargest &&
           fabsf(presence) <= kLargest;
  }
  __forceinline__ bool neutral() const { return repetition == 1 && frequency == 0 && presence == 0; }
};

// For a token that has occurred. Each operation rounds by itself, as the servers' PyTorch code does.
__noinline__ float penalised(float value, i32 count, Penalties by, bool bias_last) {
  if (count < 0) return not_a_number();
  const float for_frequency = __fmul_rn(by.frequency, static_cast<float>(count));
  const float for_presence = count != 0 ? by.presence : 0;
  if (!bias_last)
    return __fmul_rn(value, value > 0 ? 1 / by.repetition : by.repetition) - for_frequency - for_presence;
  value -= for_frequency + for_presence;
  return value < 0 ? value * by.repetition : value / by.repetition;
}

// `accepted` is the draft that this lane remembers, which counts as output too.
__forceinline__ void apply_penalties(Quads quads, const Edits& edits, u32 slot, u32 accepted,
                                     u32 vocabulary) {
  struct History {
    i32 counts[4];
    u32 in_prompt;
  };
  const Penalties penalties(edits, slot);
  const bool bias_last = edits.bias_last;
  const i32* counts = edits.output_counts.row(slot);
  const i32* prompt = edits.prompt_mask.row(slot);
  const u32 drafts = ballot(quads.in_window(accepted));
  const auto fetch = [&](u32 token) {
    History history{{}, quad_bits(prompt, token, vocabulary)};
#pragma unroll
    for (u32 i = 0; i < 4; ++i)
      history.counts[i] = counts != nullptr && token + i < vocabulary ? counts[token + i] : 0;
    return history;
  };
  quads.update<2>(fetch, [&](float4& quad, History& history, u32 token) {
    for (u32 left = drafts; left != 0; left &= left - 1) {
      const u32 place = from_lane(accepted, __ffs(left) - 1) - token;
#pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        // A bad count must stay bad, and a good one good.
        if (place == i && static_cast<u32>(history.counts[i]) < 0x7FFFFFFF) ++history.counts[i];
      }
    }
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      float& value = reinterpret_cast<float*>(&quad)[i];
      if (history.counts[i] != 0 || (history.in_prompt >> i & 1) != 0)
        value = penalised(value, history.counts[i], penalties, bias_last);
    }
  });
}

// Each entry must be padding, or a token whose bias is finite or -inf.
__noinline__ bool is_sound_list(const i32* tokens, const float* biases, u32 length, u32 vocabulary) {
  bool sound = true;
#pragma unroll 1
  for (u32 entry = lane_index(); entry < length; entry += 32) {
    const u32 token = tokens[entry];
    if (token != kNoToken && !(token < vocabulary && (biases == nullptr || biases[entry] <= kLargest)))
      sound = false;
  }
  return ballot(!sound) == 0;
}

__forceinline__ bool is_sound_slot(const Edits& edits, u32 slot, u32 vocabulary) {
  return Penalties(edits, slot).sound() &&
         is_sound_list(edits.bias_tokens.row(slot), edits.biases.row(slot), edits.biases.stride, vocabulary);
}

// Loads a row's quads and edits them. Masks come last, so that a masked token is -inf whatever it held.
__noinline__ void load_edited(Quads quads, const StepParams& step, u32 row, u32 slot, u32 accepted) {
  const Edits& edits = step.edits;
  const u32 vocabulary = step.common.vocabulary;
  const bool penalises = slot != kNoSlot && !Penalties(edits, slot).neutral();
  if (penalises && edits.output_counts.data != nullptr && lane_index() == 0) {
    prefetch_tokens(reinterpret_cast<const u8*>(edits.output_counts.row(slot)), Element::fp32, quads.first,
                    min(quads.first + quads.steps * 128, vocabulary));
  }
  InputRow{step.common, row}.load(quads.slots, quads.steps, quads.first);

  const auto add_biases = [&] {
    if (slot != kNoSlot)
      apply_list(quads, edits.bias_tokens.row(slot), edits.biases.row(slot), edits.biases.stride);
  };
  if (!edits.bias_last) add_biases();
  if (penalises) apply_penalties(quads, edits, slot, accepted, vocabulary);
  if (edits.bias_last) add_biases();
  apply_list(quads, edits.banned_tokens.row(row), nullptr, edits.banned_tokens.stride);
  if (edits.bitmask.data != nullptr) apply_bitmask(quads, edits.bitmask.row(row), vocabulary);
}

}  // namespace ingot::kernels::sampling
