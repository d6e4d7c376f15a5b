// Finds the row for one token of a request, and checks and stores its settings.
#pragma once

#include "kernels/sampling/reader.cuh"

namespace ingot::kernels::sampling {

constexpr Cause kSound = Cause::kCount;
constexpr u32 kNoRow = 0xFFFFFFFF;

struct Child {
  u32 row;
  Cause fault;
};

// A request's rows, and which follows which.
class Tree {
 public:
  __forceinline__ Tree(const StepParams& step, u32 request) : step_(step) {
    const Params& p = step.common;
    root_ = step.row_offsets != nullptr ? step.row_offsets[request] : request * step.rows_each;
    end_ = step.row_offsets != nullptr ? step.row_offsets[request + 1] : root_ + step.rows_each;
    // Every other request needs a row too, which keeps the rows of draft probabilities in range.
    if (root_ < request || root_ >= end_ || end_ > p.input_rows - (p.outputs - 1 - request)) root_ = end_ = 0;
  }

  __forceinline__ bool exists() const { return end_ != 0; }
  __forceinline__ u32 root() const { return root_; }

  // In a chain. It is negative if there is none.
  __forceinline__ i32 draft_after(u32 row) const {
    return row + 1 < end_ ? step_.common.drafts.tokens[row + 1] : -1;
  }

  // The first child of the row whose draft is the token.
  __forceinline__ Child child(u32 row, u32 token) const {
    const bool chain = step_.first_child == nullptr;
    const u32 size = end_ - root_;
    u32 node = !chain ? step_.first_child[row] : row + 1 < end_ ? row + 1 - root_ : kNoRow;
    for (u32 seen = 0; node != kNoRow; node = chain ? kNoRow : step_.next_sibling[root_ + node]) {
      if (node <= row - root_ || node >= size || ++seen == size) return {kNoRow, Cause::kRowIndex};
      const i32 draft = step_.common.drafts.tokens[root_ + node];
      if (draft >= static_cast<i32>(step_.common.vocabulary)) return {kNoRow, Cause::kDraftToken};
      if (static_cast<u32>(draft) == token) return {root_ + node, kSound};
    }
    return {kNoRow, kSound};
  }

 private:
  const StepParams& step_;
  u32 root_;
  u32 end_;
};

INGOT_SELDOM Child child_of_place(const StepParams& step, u32 token) {
  return Tree(step, summaries().place.request).child(summaries().place.row, token);
}

__forceinline__ bool reports(const StepParams& step) {
  return step.common.log_probabilities != nullptr || step.reports.ranks != nullptr ||
         step.reports.top_count != 0;
}

// Two warps call this. A request with a bad slot gets none.
INGOT_SELDOM void open_edits(const StepParams& step, Place place, u32 thread) {
  Summaries& s = summaries();
  const Edits& edits = step.edits;
  u32 slot = edits.slots != nullptr ? edits.slots[place.request] : place.request;
  Cause fault = kSound;
  if (slot != kNoSlot && !(slot < edits.slot_count && is_sound_slot(edits, slot, step.common.vocabulary))) {
    fault = slot < edits.slot_count ? Cause::kSetting : Cause::kRowIndex;
    slot = kNoSlot;
  }
  s.row.open_edits(step, place.row, slot, {s.accepted, place.depth}, thread);
  if (thread == 0) s.faults[1] = fault;
}

// One warp calls this.
__forceinline__ void open_filters(const StepParams& step, const Place& place) {
  const Params& p = step.common;
  const float temperature = p.temperature.of(place.request);
  const auto top_k = static_cast<u32>(p.top_k.of(place.request));
  const float top_p = p.top_p.of(place.request);
  const float min_p = p.min_p.of(place.request);
  const Table<i32>& banned = step.edits.banned_tokens;
  const bool sound =
      (banned.stride == 0 || is_sound_list(banned.row(place.row), nullptr, banned.stride, p.vocabulary)) &&
      temperature >= 0 && temperature <= kLargest && top_p == top_p && min_p == min_p;
  if (lane_index() != 0) return;
  const Filters filters{
      .factor = Weights(0, sound && temperature != 0 ? temperature : 1).factor,
      .top_k = top_k < p.vocabulary ? top_k : 0,
      .top_p = top_p,
      .min_p = fminf(fmaxf(min_p, 0), 1),
      .joint = p.joint,
      .min_p_first = step.min_p_first && min_p > 0,
      .greedy = temperature == 0 || (top_k == 1 && p.vocabulary > 1),
      .processed = reports(step) && step.reports.mode == Logprobs::processed && temperature != 0,
      .tempered = temperature != 0 && temperature != 1,
      .sorts = (temperature != 0 && top_k > 1 && top_k <= kFew) || step.reports.top_count != 0};
  summaries().filters = filters;
  summaries().faults[2] = sound ? kSound : Cause::kSetting;
}

// Fills summaries(), and returns the first fault. Each warp has its own part, since the row waits for all.
// The offset is read before the first exchange, after which the leader may advance it.
__forceinline__ Cause open_place(const StepParams& step, const Place& place) {
  constexpr u32 kStagers = Source::Ends::kTokens;
  const Params& p = step.common;
  Summaries& s = summaries();
  const u32 thread = thread_index();
  prefetch_start(InputRow{p, place.row}.address(), p.input_type, p.vocabulary);
  if (thread < kStagers) {
    s.row.open_logits(p, place.row, thread);
  } else if (thread < 2 * kStagers) {
    if (!is_plain(step.edits, place.request)) {
      open_edits(step, place, thread - kStagers);
    } else if (thread == kStagers) {
      s.row.edited = false;
      s.faults[1] = kSound;
    }
  } else if (thread < 2 * kStagers + 32) {
    open_filters(step, place);
  } else if (thread == 2 * kStagers + 32) {
    const Tree tree(step, place.request);
    s.stream = Stream(p, place.request).advance(place.depth);
    s.place = place;
    s.rounds = rounds_of(p.vocabulary);
    s.draft = place.depth < p.drafts.count && p.drafts.rows != nullptr ? tree.draft_after(place.row) : -1;
    s.verifying = p.drafts.rows != nullptr && (s.draft >= 0 || place.depth != 0);
    s.faults[0] = tree.exists() ? kSound : Cause::kRowOffsets;
  }
  __syncthreads();
  Cause fault = kSound;
#pragma unroll
  for (const Cause each : s.faults) fault = fault == kSound ? each : fault;
  return fault;
}

}  // namespace ingot::kernels::sampling
