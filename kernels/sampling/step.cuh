// A server's sampling step. A cluster takes one request at a time: it edits and filters a row, draws a token,
// reports on it, and goes on to the next row if a draft foresaw the token.
#include "kernels/sampling/proposals.cuh"
#include "kernels/sampling/ranks.cuh"

namespace ingot::kernels::sampling {

constexpr Cause kSound = Cause::kCount;
constexpr u32 kNoRow = 0xFFFFFFFF;

// Below this, proposals fail often enough that a cut-off is quicker, if there is a floor to find it above.
constexpr float kLeastProposingTopP = 0.75F;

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

// The work for one token of a request, on the row in summaries().
class Place {
 public:
  __forceinline__ Place(const StepParams& step, u32 request, u32 depth, Cause& fault)
      : step_(step),
        p_(step.common),
        request_(request),
        depth_(depth),
        fault_(fault) {}

  // `draft` is the token to test against its probabilities, or negative. Bad data gives a fallback token.
  __forceinline__ u32 choose(u32 index, u32 slot, i32 draft) {
STAMP(1)
    open(index, slot);
STAMP(2)
    const Filters& filters = summaries().filters;
    const bool weighs = (reports() && !reads_again() && !processed()) ||
                        (!greedy() && (filters.only_top_p() || filters.shares_whole_row()));
    weights_ = Weights(0, filters.temperature != 0 ? filters.temperature : 1);
    const Peak peak = read_row(weighs ? weights_.factor : 0);
STAMP(4)
    weights_.maximum = peak.maximum;
    drawable_ = fault_ == kSound && is_finite(peak.maximum);
    note_bad(peak);
    if (peak.maximum < kLowestMaximum) return 0;
    const u64 own_mass = weighs && drawable_ ? weigh_row(weights_) : 0;
STAMP(5)
    if (greedy() || !drawable_)
      return peak.first + first_lane(value_of(peak.first + lane_index() % kSegment) == peak.maximum);
    return draw(index, draft, own_mass);
  }

  // Writes the log-probabilities and the rank, or returns false if there are none.
  __forceinline__ bool report(u32 token) {
    const Reports& to = step_.reports;
    if (!drawable_ || (fault_ != kSound && p_.valid == nullptr)) return false;
    if (!reports()) return true;
    if (reads_again()) {
      weights_ = Weights(0, 1);
      prefetch_start(summaries().row.logits.row, p_.input_type, p_.vocabulary);
      __syncthreads();
      if (threadIdx.x == 0) summaries().row.edited = false;
      __syncthreads();
      const Peak peak = read_row(weights_.factor);
      note_bad(peak);
      if (peak.any_bad || !is_finite(peak.maximum)) return false;
      weights_.maximum = peak.maximum;
      weigh_row(weights_);
    }
    const bool certain = processed() && greedy();
    const auto log_probability = [&](const Candidate& of) {
      if (certain) return of.token == token ? 0 : minus_infinity();
      const bool kept =
          of.value >= weights_.lowest_value && weights_.unfiltered(of.value) >= weights_.lowest_weight;
      return kept || !processed()
                 ? weights_.log_probability(of.value, own_share().total)
                 : minus_infinity();
    };

    const u32 output = request_ * (p_.drafts.count + 1) + depth_;
    const float value = value_of(token);
    if (to.top_count != 0) list_greatest(weights_, to.top_count);
    const u32 rank = to.ranks == nullptr || certain ? 1 : rank_of(value);
    if (leads_team()) {
      if (p_.log_probabilities != nullptr) p_.log_probabilities[output] = log_probability({value, token});
      if (to.ranks != nullptr) to.ranks[output] = static_cast<i32>(rank);
    }
    if (to.top_count == 0 || block_rank() != 0 || threadIdx.x >= 32) return true;
    const Candidate top =
        threadIdx.x < to.top_count ? summaries().top[threadIdx.x] : Candidate{minus_infinity(), 0};
    const float result = top.value >= kLowestLive ? log_probability(top) : minus_infinity();
    const u32 listed = or_unlisted(top.token, result >= kLowestLive);
    if (threadIdx.x >= to.top_count) return true;
    to.top_tokens[output * to.top_count + threadIdx.x] =
        static_cast<i32>(listed < p_.vocabulary ? listed : kNoToken);
    to.top_log_probabilities[output * to.top_count + threadIdx.x] = result;
    return true;
  }

 private:
  static __forceinline__ bool is_finite(float value) { return fabsf(value) <= kLargest; }

  __forceinline__ bool reports() const {
    return p_.log_probabilities != nullptr || step_.reports.ranks != nullptr || step_.reports.top_count != 0;
  }

  static __forceinline__ bool greedy() {
    return summaries().filters.temperature == 0 || summaries().filters.top_k == 1;
  }

  __forceinline__ bool processed() const {
    return reports() && step_.reports.mode == Logprobs::processed && summaries().filters.temperature != 0;
  }

  __forceinline__ bool reads_again() const {
    const float temperature = summaries().filters.temperature;
    return step_.reports.mode == Logprobs::raw &&
           (summaries().row.edited || (temperature != 0 && temperature != 1));
  }

  // A request with a fault is greedy. The offset is read before the first exchange, after which the leader
  // may advance it.
  __forceinline__ void open(u32 index, u32 slot) {
    Summaries& s = summaries();
    const float temperature = p_.temperature.of(request_);
    const auto top_k = static_cast<u32>(p_.top_k.of(request_));
    const float top_p = p_.top_p.of(request_);
    const float min_p = p_.min_p.of(request_);
    const Table<i32>& banned = step_.edits.banned_tokens;
    __syncthreads();
    s.row.open(step_, index, slot, {s.accepted, depth_});
    if (threadIdx.x == 128) s.stream = Stream(p_, request_).advance(depth_);
    if (!(temperature >= 0 && temperature <= kLargest && top_p == top_p && min_p == min_p) ||
        (banned.stride != 0 && !is_sound_list(banned.row(index), nullptr, banned.stride, p_.vocabulary))) {
      note(Cause::kSetting);
    }
    if (threadIdx.x == 160) {
      s.filters = {.temperature = fault_ == kSound ? temperature : 0,
                   .top_k = top_k < p_.vocabulary ? top_k : 0,
                   .top_p = top_p,
                   .min_p = fminf(fmaxf(min_p, 0), 1),
                   .joint = p_.joint,
                   .min_p_first = step_.min_p_first && min_p > 0};
    }
    __syncthreads();
  }

  __forceinline__ void note(Cause cause) { fault_ = fault_ == kSound ? cause : fault_; }

  __forceinline__ void note_bad(const Peak& peak) {
    if (peak.any_bad || peak.maximum > kLargest) note(Cause::kScore);
    if (peak.maximum < kLowestMaximum) note(Cause::kNoToken);
  }

  // Which way the token is drawn depends on the request alone, and not on what is reported.
  __forceinline__ u32 draw(u32 index, i32 draft, u64 own_mass) {
    const Filters& filters = summaries().filters;
    const u32 blocks = p_.drafts.rows != nullptr && (draft >= 0 || depth_ != 0) ? kVerifyingBlocks : 0;
    const bool tests = static_cast<u32>(draft) < p_.vocabulary;
    const bool narrow = filters.top_p < kLeastProposingTopP;
    float floor = kLowestLive;
    if (filters.only_top_p() && filters.top_p < 1 && (narrow || tests || processed()))
      floor = floor_of_nucleus(weights_);

    Candidate drawn{weights_.maximum, kNoToken};
    if (filters.only_top_p() && !tests && (!narrow || floor == kLowestLive))
      drawn = draw_by_proposals(weights_, own_mass, blocks);
    if (filters.any() && (drawn.token == kNoToken || processed())) {
      apply_filters(floor, weights_);
      // A proposal's test rounds otherwise than the search for the cut-off.
      weights_.lowest_weight = fminf(weights_.lowest_weight, weights_.unfiltered(drawn.value));
      if (tests || processed()) weigh_kept(weights_);
    }
    if (drawn.token != kNoToken) return drawn.token;

    Residual residual{nullptr, step_.draft_type, 1};
    if (tests) [[unlikely]] {
      // Each request's last row has no probabilities.
      const u8* drafted = p_.drafts.rows + (index - request_) * p_.drafts.row_bytes;
      const float probability = load_element(drafted, step_.draft_type, draft);
      residual.reciprocal = 1 / static_cast<float>(own_share().total);
      if (!is_probability(probability)) {
        note(Cause::kScore);
      } else if (is_accepted(summaries().stream.block(blocks + kTestBlock).low, probability,
                             residual.target(weights_(value_of(draft))))) {
        return draft;
      } else {
        residual.drafted = drafted;
      }
    }
    // If the target nowhere exceeds the draft, the second turn draws from the target itself.
#pragma unroll 1
    for (;; residual.drafted = nullptr) {
      const u32 token = race(weights_, residual, blocks);
      if (token == kVoidRace) note(Cause::kScore);
      if (token < kVoidRace || residual.drafted == nullptr) return token;
    }
  }

  const StepParams& step_;
  const Params& p_;
  u32 request_;
  u32 depth_;
  Cause& fault_;
  Weights weights_{0, 1};
  bool drawable_ = false;
};

// For places past a request's last token, and for one whose row is bad.
__forceinline__ void report_nothing(const StepParams& step, u32 first, u32 end) {
  const Reports& reports = step.reports;
#pragma unroll 1
  for (u32 output = first + threadIdx.x; output < end; output += INGOT_THREADS) {
    if (step.common.log_probabilities != nullptr) step.common.log_probabilities[output] = not_a_number();
    if (reports.ranks != nullptr) reports.ranks[output] = 0;
  }
#pragma unroll 1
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

__forceinline__ void serve(const StepParams& step, u32 request, const LaunchState& launch) {
  const Params& p = step.common;
  const u32 first = request * (p.drafts.count + 1);
  const auto write = [&](u32 place, u32 token, u32 row) {
    static_cast<u32*>(p.tokens)[first + place] = token;
    if (step.reports.source_rows != nullptr) step.reports.source_rows[first + place] = static_cast<i32>(row);
  };
  const Tree tree(step, request);
  const auto prefetch = [&](u32 row) {
    prefetch_start(InputRow{p, row}.address(), p.input_type, p.vocabulary);
  };
  prefetch(tree.root());
#ifdef WARM
  {
    const Weights w(0, 1);
    const bool dry = step.common.outputs != 0;
    const u32 warp = warp_index();
    if (warp == 0) { exchange(0, dry, dry); }
    if (warp == 1) { race(w, {}, 0, dry); }
    if (warp == 2) { cut_off(w, {}, dry); }
    if (warp == 3) { queue_segments(0, dry); }
    if (warp == 4) { shortlist(0, dry); }
    if (warp == 5) { weigh_row(w, dry); plain_segment(0, dry); }
    if (warp == 6) { draw_by_proposals(w, 0, 0, dry); }
    if (warp == 7) { read_own_segments(0, dry); }
  }
#endif
  Cause fault = kSound;
  const u32 slot = slot_of(step, request, fault);
  if (!tree.exists()) fault = Cause::kRowOffsets;

  u32 depth = 0;
  bool reported = false;
  for (u32 row = tree.root();; ++depth) {
    const bool may_accept = depth < p.drafts.count;
    Place place(step, request, depth, fault);
    // Reading the offsets again costs less than the registers to keep them.
    const u32 token = place.choose(
        row, slot, may_accept && p.drafts.rows != nullptr ? Tree(step, request).draft_after(row) : -1);
STAMP(14)
    const u32 next = may_accept && fault == kSound ? Tree(step, request).child(row, token, fault) : kNoRow;
    reported = place.report(token);
STAMP(15)
    if (leads_team()) write(depth, fault == kSound || p.valid != nullptr ? token : kNoToken, row);
    if (next == kNoRow || fault != kSound) break;
    if (threadIdx.x == 0) summaries().accepted[depth] = static_cast<i32>(token);
    prefetch(row = next);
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
STAMP(0)
  clear_counters();
  if (threadIdx.x == 0) summaries().rounds = rounds_of(step.common.vocabulary);
  join_stream_order(launch);
  for (u32 request = blockIdx.x / kBlocks; request < step.common.outputs; request += gridDim.x / kBlocks) {
    serve(step, request, launch);
    Team().finish_row();
STAMP(16)
#ifdef STAMPS//STAMP
    __syncthreads();//STAMP
    if (threadIdx.x < 32 && step.common.seed.words != nullptr) ((u32*)step.common.seed.words)[2048 + blockIdx.x * 32 + threadIdx.x] = summaries().stamps[threadIdx.x];//STAMP
#endif//STAMP
  }
}

}  // namespace ingot::kernels::sampling
