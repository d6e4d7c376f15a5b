// Masks, biases and penalties, applied to a segment each time that it is loaded.
#pragma once

#include "kernels/sampling/draw.cuh"
#include "kernels/sampling/segment.cuh"
#include "kernels/sampling/step_params.h"

namespace ingot::kernels::sampling {

constexpr u32 kNoSlot = 0xFFFFFFFF;

struct Penalties {
  float repetition;
  float frequency;
  float presence;

  static __forceinline__ Penalties of(const Edits& edits, u32 slot) {
    if (slot == kNoSlot) return {1, 0, 0};
    return {edits.repetition.of(slot), edits.frequency.of(slot), edits.presence.of(slot)};
  }

  __forceinline__ bool sound() const {
    return repetition > 0 && repetition <= kLargest && fabsf(frequency) <= kLargest &&
           fabsf(presence) <= kLargest;
  }
  __forceinline__ bool neutral() const { return repetition == 1 && frequency == 0 && presence == 0; }
};

// For a token that has occurred. Each operation rounds by itself, as the servers' PyTorch code does.
__forceinline__ float penalised(float value, i32 count, Penalties by, bool bias_last) {
  if (count < 0) return not_a_number();
  const float for_frequency = __fmul_rn(by.frequency, static_cast<float>(count));
  const float for_presence = count != 0 ? by.presence : 0;
  if (!bias_last)
    return __fmul_rn(value, value > 0 ? 1 / by.repetition : by.repetition) - for_frequency - for_presence;
  value -= for_frequency + for_presence;
  return value < 0 ? value * by.repetition : value / by.repetition;
}

// Each entry must be padding, or a token whose bias is finite or -inf.
INGOT_SELDOM bool is_sound_list(const i32* tokens, const float* biases, u32 length, u32 vocabulary) {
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
  return Penalties::of(edits, slot).sound() &&
         is_sound_list(edits.bias_tokens.row(slot), edits.biases.row(slot), edits.biases.stride, vocabulary);
}

// Whether the request has a sound slot, and nothing that could make an EditedRow `edited`.
__forceinline__ bool is_plain(const Edits& edits, u32 request) {
  const u32 slot = edits.slots != nullptr ? edits.slots[request] : request;
  if (edits.bitmask.data != nullptr || edits.banned_tokens.stride != 0) return false;
  return slot == kNoSlot ||
         (slot < edits.slot_count && edits.biases.stride == 0 && Penalties::of(edits, slot).neutral());
}

struct TokenList {
  const i32* tokens;
  u32 length;

  // Calls visit(entry, index in the segment), in the list's order, for the entries in this lane's segment.
  // The whole warp calls this, and if any lane has segment s, then so has lane s % 32.
  __forceinline__ void for_entries(u32 first, auto visit) const {
#pragma unroll 1
    for (u32 begin = 0; begin < length; begin += 32) {
      const u32 token = begin + lane_index() < length ? tokens[begin + lane_index()] : kNoToken;
      for_each_lane(token - from_lane(first, token / kSegment % 32) < kSegment, [&](u32 lane) {
        const u32 index = from_lane(token, lane) - first;
        if (index < kSegment) visit(begin + lane, index);
      });
    }
  }
};

// A row of logits, and all that edits it. It lives in shared memory.
struct EditedRow {
  Source logits;
  Source counted;  // an empty row if there is no penalty
  Source::Ends ends[2];
  Element type;
  u32 vocabulary;
  const i32* bitmask;
  TokenList banned;
  TokenList biased;
  const float* biases;
  const i32* prompt;
  TokenList accepted;  // drafts, which count as output too
  Penalties penalties;
  bool bias_last;
  bool has_lists;
  bool edited;

  // Each of these two is called as Source::staged() is.
  __forceinline__ void open_logits(const Params& p, u32 row, u32 thread) {
    const u32 lowest = p.input_type == Element::fp32   ? 0xFF800000
                       : p.input_type == Element::bf16 ? 0xFF80
                                                       : 0xFC00;
    const Source source = Source::staged(InputRow{p, row}.address(), bytes_of(p.input_type), p.vocabulary,
                                         lowest, ends[0], thread);
    if (thread != 0) return;
    logits = source;
    type = p.input_type;
    vocabulary = p.vocabulary;
  }

  __forceinline__ void open_edits(const StepParams& step, u32 row, u32 slot, TokenList drafts, u32 thread) {
    const Edits& edits = step.edits;
    const Penalties own = Penalties::of(edits, slot);
    const i32* counts = own.neutral() ? nullptr : edits.output_counts.row(slot);
    const Source source = Source::staged(reinterpret_cast<const u8*>(counts), 4,
                                         counts != nullptr ? step.common.vocabulary : 0, 0, ends[1], thread);
    if (thread != 0) return;
    counted = source;
    bitmask = edits.bitmask.row(row);
    banned = {edits.banned_tokens.row(row), static_cast<u32>(edits.banned_tokens.stride)};
    biased = {edits.bias_tokens.row(slot), slot != kNoSlot ? static_cast<u32>(edits.biases.stride) : 0};
    biases = edits.biases.row(slot);
    prompt = own.neutral() ? nullptr : edits.prompt_mask.row(slot);
    accepted = drafts;
    penalties = own;
    bias_last = edits.bias_last;
    has_lists = banned.length != 0 || biased.length != 0 || (drafts.length != 0 && !own.neutral());
    edited = bitmask != nullptr || has_lists || !own.neutral();
  }

  // The whole warp calls this. Masks come last, so that a masked token is -inf whatever it held.
  __forceinline__ Segment load_edited(u32 first) const {
    u32 allowed = bits(bitmask, first, 0xFFFF);
    u32 seen = bits(prompt, first, 0);
    const u8* counts = counted.address<4>(first);
    const Vectors<4> all_counts(counts);
    Segment segment = logits.load(type, first);
    seen |= all_counts.not_zero();

    if (has_lists) [[unlikely]] {
      banned.for_entries(first, [&](u32 /*entry*/, u32 index) { allowed &= ~(1U << index); });
      if (!penalties.neutral())
        accepted.for_entries(first, [&](u32 /*entry*/, u32 index) { seen |= 1U << index; });
      if (!bias_last) add_biases(segment, first);
    }
    penalise(segment, seen & allowed, reinterpret_cast<const i32*>(counts), first);
    if (has_lists && bias_last) [[unlikely]]
      add_biases(segment, first);
    if (allowed != 0xFFFF)
      segment.update([&](float value, u32 i) { return (allowed >> i & 1) != 0 ? value : minus_infinity(); });
    return segment;
  }

 private:
  __forceinline__ u32 bits(const i32* mask, u32 first, u32 otherwise) const {
    const auto* own = reinterpret_cast<const u16*>(mask) + first / kSegment;
    return first < (mask != nullptr ? vocabulary : 0) ? *own : otherwise;
  }

  __forceinline__ void add_biases(Segment& segment, u32 first) const {
    biased.for_entries(first, [&](u32 entry, u32 index) {
      const float bias = biases[entry];
      segment.update([&](float value, u32 i) { return i == index ? value + bias : value; });
    });
  }

  // Few tokens have been seen, so their counts are loaded again, which takes fewer registers.
  __forceinline__ void penalise(Segment& segment, u32 seen, const i32* counts, u32 first) const {
#pragma unroll 1
    for (; seen != 0; seen &= seen - 1) {
      const u32 index = __ffs(seen) - 1;
      const u32 token = first + index;
      i32 count = counts[index];
#pragma unroll 1
      for (u32 i = 0; i < accepted.length; ++i) {
        // A bad count must stay bad, and a good one good.
        if (static_cast<u32>(accepted.tokens[i]) == token && static_cast<u32>(count) < 0x7FFFFFFF) ++count;
      }
      const float result = penalised(segment.at(index), count, penalties, bias_last);
      segment.update([&](float value, u32 i) { return i == index ? result : value; });
    }
  }
};

}  // namespace ingot::kernels::sampling
