// A server's sampling step. A cluster takes one request at a time: it edits and filters a row, draws a token,
// reports on it, and goes on to the next row if a draft foresaw the token.
#include "kernels/sampling/edits.cuh"
#include "kernels/sampling/ranks.cuh"

namespace ingot::kernels::sampling {

constexpr Cause kSound = Cause::kCount;
constexpr u32 kNoRow = 0xFFFFFFFF;

// A filtered row as probabilities.
struct Target {
  Weights weights;
  float reciprocal;  // of its mass

  __forceinline__ float operator()(float value) const { return __fmul_rn(weights(value), reciprocal); }
};

// Leaves the base-2 logarithm of max(target - draft, 0), and NaN where the draft is no probability.
__noinline__ void take_residual(Quads quads, Target target, const u8* draft, Element type, u32 vocabulary) {
  const auto load = [&](u32 token) { return token < vocabulary ? load_element(draft, type, token) : 0; };
  const auto residual = [&](float value, float drafted) {
    return is_probability(drafted) ? __log2f(fmaxf(target(value) - drafted, 0)) : not_a_number();
  };
  quads.update<2>(
      [&](u32 token) {
        return float4{load(token), load(token + 1), load(token + 2), load(token + 3)};
      },
      [&](float4& quad, const float4& drafted, u32 /*token*/) {
        quad = {residual(quad.x, drafted.x), residual(quad.y, drafted.y), residual(quad.z, drafted.z),
                residual(quad.w, drafted.w)};
      });
}

// A row of logits as the source of a Span, at one of three stages.
struct StepRow {
  enum class Stage : u32 { raw, edited, residual };

  const StepParams& step;
  u32 request;
  u32 index;
  u32 slot;
  u32 accepted;  // the draft that this lane remembers
  Stage stage = Stage::edited;
  Target target{{0, 1}, 0};

  // The probabilities that the next draft was drawn from. Each request's last row has none.
  __forceinline__ const u8* draft() const {
    return step.common.drafts.rows + (index - request) * step.common.drafts.row_bytes;
  }

  __forceinline__ void prefetch(u32 first, u32 end) const {
    InputRow{step.common, index}.prefetch(first, end);
  }

  __forceinline__ void load(float4* slots, u32 steps, u32 first) const {
    if (stage == Stage::raw) return InputRow{step.common, index}.load(slots, steps, first);
    load_edited({slots, steps, first}, step, index, slot, accepted);
    if (stage == Stage::residual)
      take_residual({slots, steps, first}, target, draft(), step.draft_type, step.common.vocabulary);
  }
};

// A request's rows, and which follows which.
class Tree {
 public:
  __forceinline__ Tree(const StepParams& step, u32 request) : step_(step) {
    const Params& p = step.common;
    const u32 each = p.input_rows / p.outputs;
    root_ = step.row_offsets != nullptr ? step.row_offsets[request] : request * each;
    end_ = step.row_offsets != nullptr ? step.row_offsets[request + 1] : root_ + each;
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
  __forceinline__ u32 child(u32 row, u32 token, Cause& fault) const {
    const bool chain = step_.first_child == nullptr;
    const u32 size = end_ - root_;
    u32 node = !chain ? step_.first_child[row] : row + 1 < end_ ? row + 1 - root_ : kNoRow;
    for (u32 seen = 0; node != kNoRow; node = chain ? kNoRow : step_.next_sibling[root_ + node]) {
      if (node <= row - root_ || node >= size || ++seen == size) {
        fault = Cause::kRowIndex;
        break;
      }
      const i32 draft = step_.common.drafts.tokens[root_ + node];
      if (draft >= static_cast<i32>(step_.common.vocabulary)) {
        fault = Cause::kDraftToken;
        break;
      }
      if (static_cast<u32>(draft) == token) return root_ + node;
    }
    return kNoRow;
  }

 private:
  const StepParams& step_;
  u32 root_;
  u32 end_;
};

// The work for one token of a request.
class Place {
 public:
  __forceinline__ Place(Team& team, u32 depth, const StepRow& row, Cause& fault)
      : step_(row.step),
        p_(step_.common),
        team_(team),
        request_(row.request),
        depth_(depth),
        fault_(fault),
        span_(row, p_.vocabulary) {}

  // `draft` is the token to test against its probabilities, or negative. Bad data gives a fallback token.
  __forceinline__ u32 choose(i32 draft) {
    const float temperature = p_.temperature.of(request_);
    const i32 top_k = p_.top_k.of(request_);
    const float top_p = p_.top_p.of(request_);
    const float min_p = p_.min_p.of(request_);
    const Table<i32>& banned = step_.edits.banned_tokens;
    if (!(temperature >= 0 && temperature <= kLargest && top_p == top_p && min_p == min_p) ||
        !is_sound_list(banned.row(span_.row().index), nullptr, banned.stride, p_.vocabulary)) {
      note(Cause::kSetting);
    }
    row_ = survey(team_, span_);
    drawable_ = fault_ == kSound && is_finite(row_.maximum);
    note_bad(row_);
    if (row_.maximum < kLowestMaximum) return 0;

    Weights& weights = span_.row().target.weights;
    weights = Weights(row_.maximum, drawable_ && temperature != 0 ? temperature : 1);
    greedy_ = !drawable_ || temperature == 0 || top_k == 1;
    value_ = row_.maximum;
    if (greedy_) return first_maximum(team_, span_, row_.maximum);

    filter(weights, top_k, top_p, min_p);
    Share share = total_mass(team_, span_, weights);
    kept_mass_ = share.total;
    Weights from = weights;
    const auto random = [&](u32 index) { return Stream(p_, request_).advance(depth_).block(index); };
    if (static_cast<u32>(draft) < p_.vocabulary) {
      if (accepts(draft, random(1).low)) return draft;
      turn_to_residual(from, share);
    }
    // The sampler that drew the drafts may have used the other half.
    const PhiloxBlock halves = random(0);
    uint2 drawn{0, 0};
    draw(span_, from, share,
         p_.drafts.rows != nullptr && (draft >= 0 || depth_ != 0) ? halves.high : halves.low,
         [&](const Candidate& token) {
           drawn = {token.token, __float_as_uint(token.value)};
         });
    drawn = team_.maxima(drawn);
    value_ = __uint_as_float(drawn.y);
    return drawn.x;
  }

  // Writes the log-probabilities and the rank, or returns false if there are none.
  __forceinline__ bool report(u32 token) {
    const Reports& reports = step_.reports;
    if (!drawable_ || (fault_ != kSound && p_.valid == nullptr)) return false;
    if (p_.log_probabilities == nullptr && reports.ranks == nullptr && reports.top_count == 0) return true;
    const bool raw = reports.mode == Logprobs::raw;
    const bool processed = reports.mode == Logprobs::processed;
    if (show(raw && is_edited() ? StepRow::Stage::raw : StepRow::Stage::edited)) {
      row_ = survey(team_, span_);
      note_bad(row_);
      if (row_.any_bad || !is_finite(row_.maximum)) return false;
      value_ = value_of(team_, span_, token);
    }
    Weights weights = raw ? Weights(row_.maximum, 1) : span_.row().target.weights;
    if (!processed) weights.keep_all();
    const bool certain = processed && greedy_;
    const u64 mass = processed ? kept_mass_ : total_mass(team_, span_, weights).total;
    const auto log_probability = [&](const Candidate& of) {
      if (certain) return of.token == token ? 0 : minus_infinity();
      return processed && mass_of(weights(of.value)) == 0 ? minus_infinity()
                                                          : weights.log_probability(of.value, mass);
    };

    const u32 output = request_ * (p_.drafts.count + 1) + depth_;
    const u32 rank = reports.ranks == nullptr || certain ? 1 : rank_of(team_, span_, value_);
    if (leads_team()) {
      if (p_.log_probabilities != nullptr) p_.log_probabilities[output] = log_probability({value_, token});
      if (reports.ranks != nullptr) reports.ranks[output] = static_cast<i32>(rank);
    }
    if (reports.top_count == 0) return true;
    for_greatest(team_, span_, row_, reports.top_count, [&](u32 place, const Candidate& top) {
      const float result = top.value >= kLowestLive ? log_probability(top) : minus_infinity();
      const u32 at = output * reports.top_count + place;
      reports.top_tokens[at] = static_cast<i32>(result >= kLowestLive ? top.token : kNoToken);
      reports.top_log_probabilities[at] = result;
    });
    return true;
  }

 private:
  static __forceinline__ bool is_finite(float value) { return fabsf(value) <= kLargest; }

  __forceinline__ void note(Cause cause) { fault_ = fault_ == kSound ? cause : fault_; }

  __forceinline__ void note_bad(const Survey& row) {
    if (row.any_bad || row.maximum > kLargest) note(Cause::kScore);
    if (row.maximum < kLowestMaximum) note(Cause::kNoToken);
  }

  __forceinline__ bool is_edited() {
    const Edits& edits = step_.edits;
    const u32 slot = span_.row().slot;
    return edits.bitmask.data != nullptr || edits.banned_tokens.stride != 0 ||
           (slot != kNoSlot && (edits.biases.stride != 0 || !Penalties(edits, slot).neutral()));
  }

  // Returns whether the row had to be loaded again.
  __forceinline__ bool show(StepRow::Stage stage) {
    if (span_.row().stage == stage) return false;
    span_.row().stage = stage;
    span_.reload();
    return true;
  }

  __forceinline__ u32 lowest_key(const auto& order, Bracket bracket) {
    List list;
    return gather(team_, span_, order, bracket, list, false) ? cut_off(list, order, bracket) : bracket.low;
  }

  __forceinline__ void filter(Weights& weights, i32 top_k, float top_p, float min_p) {
    if (top_k > 0 && static_cast<u32>(top_k) < p_.vocabulary) {
      const Bracket bracket = top_k_bracket(team_, top_k, row_.maximum, row_.own_maximum);
      weights.lowest_value = ByCount::value(lowest_key(ByCount{}, bracket));
    }
    if (top_p < 1) {
      ByMass order{weights};
      if (p_.joint) order.weights.keep_all();
      weights.drop_below(__uint_as_float(lowest_key(order, top_p_bracket(team_, span_, order, top_p))));
    }
    weights.drop_below(fminf(min_p, 1) * weights.unfiltered(weights.maximum));
  }

  __forceinline__ bool accepts(u32 draft, u64 random) {
    StepRow& row = span_.row();
    row.target.reciprocal = 1 / static_cast<float>(kept_mass_);
    const float drafted = load_element(row.draft(), step_.draft_type, draft);
    value_ = value_of(team_, span_, draft);
    // Otherwise the survey of the residual finds it.
    return is_probability(drafted) && mass_of(row.target.weights(value_)) != 0 &&
           is_accepted(random, drafted, row.target(value_));
  }

  // If the target nowhere exceeds the draft, the draw stays with the target.
  __forceinline__ void turn_to_residual(Weights& weights, Share& share) {
    show(StepRow::Stage::residual);
    const Survey residual = survey(team_, span_);
    if (residual.any_bad) note(Cause::kScore);
    if (residual.maximum < kLowestMaximum) {
      show(StepRow::Stage::edited);
      return;
    }
    constexpr float kInOctaves = 1.442695041F;
    weights = Weights(residual.maximum, kInOctaves);
    share = total_mass(team_, span_, weights);
  }

  const StepParams& step_;
  const Params& p_;
  Team& team_;
  u32 request_;
  u32 depth_;
  Cause& fault_;
  Span<StepRow> span_;
  Survey row_{};
  bool drawable_ = false;
  bool greedy_ = true;
  float value_ = 0;  // of the chosen token, unless the window holds the residual
  u64 kept_mass_ = 0;
};

// For places past a request's last token, and for one whose row is bad.
__noinline__ void report_nothing(const StepParams& step, u32 first, u32 end) {
  const Reports& reports = step.reports;
  for (u32 output = first + threadIdx.x; output < end; output += INGOT_THREADS) {
    if (step.common.log_probabilities != nullptr) step.common.log_probabilities[output] = not_a_number();
    if (reports.ranks != nullptr) reports.ranks[output] = 0;
  }
  for (u32 at = first * reports.top_count + threadIdx.x; at < end * reports.top_count; at += INGOT_THREADS) {
    reports.top_tokens[at] = -1;
    reports.top_log_probabilities[at] = not_a_number();
  }
}

__forceinline__ u32 slot_of(const StepParams& step, u32 request, Cause& fault) {
  const Edits& edits = step.edits;
  const u32 slot = edits.slots != nullptr ? edits.slots[request] : request;
  if (slot == kNoSlot || (slot < edits.slot_count && is_sound_slot(edits, slot, step.common.vocabulary)))
    return slot;
  fault = slot < edits.slot_count ? Cause::kSetting : Cause::kRowIndex;
  return kNoSlot;
}

__forceinline__ void serve(const StepParams& step, Team& team, u32 request, const LaunchState& launch) {
  const Params& p = step.common;
  const u32 first = request * (p.drafts.count + 1);
  const auto write = [&](u32 place, u32 token, u32 row) {
    static_cast<u32*>(p.tokens)[first + place] = token;
    if (step.reports.source_rows != nullptr) step.reports.source_rows[first + place] = static_cast<i32>(row);
  };
  const Tree tree(step, request);
  Cause fault = kSound;
  const u32 slot = slot_of(step, request, fault);
  if (!tree.exists()) fault = Cause::kRowOffsets;

  u32 depth = 0;
  bool reported = false;
  for (u32 row = tree.root(), accepted = kNoToken;; ++depth) {
    const bool may_accept = depth < p.drafts.count;
    Place place(team, depth, {step, request, row, slot, accepted}, fault);
    // Reading the offsets again costs less than the registers to keep them.
    const u32 token =
        place.choose(may_accept && p.drafts.rows != nullptr ? Tree(step, request).draft_after(row) : -1);
    const u32 next = may_accept && fault == kSound ? Tree(step, request).child(row, token, fault) : kNoRow;
    reported = place.report(token);
    if (leads_team()) write(depth, fault == kSound || p.valid != nullptr ? token : kNoToken, row);
    if (next == kNoRow || fault != kSound) break;
    if (lane_index() == depth) accepted = token;
    row = next;
  }

  if (block_rank() != 0) return;
  if (threadIdx.x > depth && threadIdx.x <= p.drafts.count) write(threadIdx.x, kNoToken, kNoRow);
  report_nothing(step, first + depth + (reported ? 1 : 0), first + p.drafts.count + 1);
  if (threadIdx.x != 0) return;
  if (fault != kSound) count_invalid(launch, fault);
  if (p.valid != nullptr) p.valid[request] = fault == kSound;
  if (p.advanced_offsets != nullptr) p.advanced_offsets[request] = p.offset.of(request) + depth + 1;
  if (p.drafts.accepted != nullptr) p.drafts.accepted[request] = static_cast<i32>(depth);
}

INGOT_KERNEL(const __grid_constant__ StepParams step, const LaunchState launch) {
  join_stream_order(launch);
  Team team;
  for (u32 request = blockIdx.x / kBlocks; request < step.common.outputs; request += gridDim.x / kBlocks) {
    serve(step, team, request, launch);
    team.finish_row();
  }
}

}  // namespace ingot::kernels::sampling
