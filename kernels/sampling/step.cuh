// A server's sampling step. A cluster takes one request at a time: it edits and filters a row, draws a token,
// reports on it, and goes on to the next row if a draft foresaw the token.

// For the headers that it shares with the samplers. A step has no windows.
#define WINDOW_STEPS 8

#include "kernels/sampling/place.cuh"
#include "kernels/sampling/proposals.cuh"
#include "kernels/sampling/ranks.cuh"

namespace ingot::kernels::sampling {

// Below this, proposals fail often enough that a cut-off is quicker, if there is a floor to find it above.
constexpr float kLeastProposingTopP = 0.75F;

// The work for one token of a request, on the place that is open in summaries().
class Turn {
 public:
  __forceinline__ Turn(const StepParams& step, Cause& fault) : step_(step), p_(step.common), fault_(fault) {}

  // Bad data gives a fallback token.
  __forceinline__ u32 choose() {
    const Filters& filters = summaries().filters;
    const bool weighs = (!greedy() && (filters.only_top_p() || filters.shares_whole_row())) ||
                        (reports(step_) && !reads_again() && !processed());
    const Peak peak = read_row(weighs || (!greedy() && filters.proposes()) ? filters.factor : 0);
    weights_.maximum = peak.maximum;
    weights_.factor = filters.factor;
    drawable_ = fault_ == kSound && is_finite(peak.maximum);
    note_bad(peak);
    if (peak.maximum < kLowestMaximum) return 0;
    const u64 own_mass = weighs && drawable_ ? weigh_row(weights_) : 0;
    if (greedy() || !drawable_)
      return peak.first + first_lane(value_of(peak.first + thread_index() % kSegment) == peak.maximum);
    return draw(own_mass);
  }

  // Writes the log-probabilities and the rank, or returns false if there are none.
  __forceinline__ bool report(u32 token) {
    const Reports& to = step_.reports;
    if (!drawable_ || (fault_ != kSound && p_.valid == nullptr)) return false;
    if (!reports(step_)) [[likely]]
      return true;
    if (reads_again()) {
      weights_ = Weights(0, 1);
      prefetch_start(summaries().row.logits.row, p_.input_type, p_.vocabulary);
      __syncthreads();
      if (thread_index() == 0) summaries().row.edited = false;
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
      return kept || !processed() ? weights_.log_probability(of.value, row_mass()) : minus_infinity();
    };

    const u32 output = place().request * (p_.drafts.count + 1) + place().depth;
    const float value = value_of(token);
    if (to.top_count != 0) list_greatest(weights_, to.top_count);
    const u32 rank = to.ranks == nullptr || certain ? 1 : rank_of(value);
    if (block_rank() == 0 && thread_index() == 0) {
      if (p_.log_probabilities != nullptr) p_.log_probabilities[output] = log_probability({value, token});
      if (to.ranks != nullptr) to.ranks[output] = static_cast<i32>(rank);
    }
    if (to.top_count == 0 || block_rank() != 0 || thread_index() >= 32) return true;
    const Candidate top = thread_index() < to.top_count ? summaries().sorted_tokens[thread_index()]
                                                        : Candidate{minus_infinity(), 0};
    const float result = top.value >= kLowestLive ? log_probability(top) : minus_infinity();
    const u32 listed = or_unlisted(top.token, result >= kLowestLive);
    if (thread_index() >= to.top_count) return true;
    to.top_tokens[output * to.top_count + thread_index()] =
        static_cast<i32>(listed < p_.vocabulary ? listed : kNoToken);
    to.top_log_probabilities[output * to.top_count + thread_index()] = result;
    return true;
  }

 private:
  static __forceinline__ bool is_finite(float value) { return fabsf(value) <= kLargest; }

  static __forceinline__ const Place& place() { return summaries().place; }
  static __forceinline__ bool greedy() { return summaries().filters.greedy; }
  static __forceinline__ bool processed() { return summaries().filters.processed; }

  __forceinline__ bool reads_again() const {
    return step_.reports.mode == Logprobs::raw && (summaries().row.edited || summaries().filters.tempered);
  }

  __forceinline__ void note(Cause cause) { fault_ = fault_ == kSound ? cause : fault_; }

  __forceinline__ void note_bad(const Peak& peak) {
    if (peak.any_bad || peak.maximum > kLargest) note(Cause::kScore);
    if (peak.maximum < kLowestMaximum) note(Cause::kNoToken);
  }

  // Which way the token is drawn depends on the request alone, and not on what is reported.
  __forceinline__ u32 draw(u64 own_mass) {
    const Filters& filters = summaries().filters;
    const auto tests = [&] { return static_cast<u32>(summaries().draft) < p_.vocabulary; };
    const auto narrow = [&] { return filters.only_top_p() && filters.top_p < kLeastProposingTopP; };
    float floor = narrow() ? floor_of_nucleus(weights_) : kLowestLive;
    Candidate drawn{weights_.maximum, kNoToken};
    if (filters.proposes() && !tests() && floor == kLowestLive) drawn = draw_by_proposals(weights_, own_mass);
    float mass = 0;
    if (filters.any() && (drawn.token == kNoToken || processed())) {
      if (filters.only_top_p() && !narrow()) floor = floor_of_nucleus(weights_);
      apply_filters(floor, weights_);
      // A proposal's test rounds otherwise than the search for the cut-off.
      weights_.lowest_weight = fminf(weights_.lowest_weight, weights_.unfiltered(drawn.value));
      const u64 kept = tests() || processed() ? kept_mass(weights_) : 0;
      if (processed() && lane_index() == 0) row_mass() = kept;
      __syncwarp();
      mass = static_cast<float>(kept);
    }
    if (drawn.token != kNoToken) return drawn.token;

    Residual residual{nullptr, step_.draft_type, 1};
    if (tests()) [[unlikely]] {
      const i32 draft = summaries().draft;
      // Each request's last row has no probabilities.
      const u8* drafted = p_.drafts.rows + (place().row - place().request) * p_.drafts.row_bytes;
      const float probability = load_element(drafted, step_.draft_type, draft);
      residual.reciprocal = 1 / (filters.any() ? mass : static_cast<float>(row_mass()));
      if (!is_probability(probability)) {
        note(Cause::kScore);
      } else if (is_accepted(random_block(kTestBlock).low, probability,
                             residual.target(weights_(value_of(draft))))) {
        return draft;
      } else {
        residual.drafted = drafted;
      }
    }
    // If the target nowhere exceeds the draft, the second turn draws from the target itself.
#pragma unroll 1
    for (;; residual.drafted = nullptr) {
      const u32 token = race(weights_, residual);
      if (token == kVoidRace) note(Cause::kScore);
      if (token < kVoidRace || residual.drafted == nullptr) return token;
    }
  }

  const StepParams& step_;
  const Params& p_;
  Cause& fault_;
  Weights weights_{0, 1};
  bool drawable_ = false;
};

// For places past a request's last token, and for one whose row is bad.
__forceinline__ void report_nothing(const StepParams& step, u32 first, u32 end) {
  const Reports& reports = step.reports;
#pragma unroll 1
  for (u32 output = first + thread_index(); output < end; output += INGOT_THREADS) {
    if (step.common.log_probabilities != nullptr) step.common.log_probabilities[output] = not_a_number();
    if (reports.ranks != nullptr) reports.ranks[output] = 0;
  }
#pragma unroll 1
  for (u32 at = first * reports.top_count + thread_index(); at < end * reports.top_count;
       at += INGOT_THREADS) {
    reports.top_tokens[at] = -1;
    reports.top_log_probabilities[at] = not_a_number();
  }
}

// Returns the request. Reading it from shared memory each time spares the registers for all that depends on
// it.
__forceinline__ u32 serve(const StepParams& step, u32 request, const LaunchState& launch) {
  const Params& p = step.common;
  const Place& place = summaries().place;
  const auto output = [&](u32 depth) { return place.request * (p.drafts.count + 1) + depth; };
  const auto write = [&](u32 depth, u32 token, u32 row) {
    static_cast<u32*>(p.tokens)[output(depth)] = token;
    if (step.reports.source_rows != nullptr) step.reports.source_rows[output(depth)] = static_cast<i32>(row);
  };
  Cause fault = kSound;
  bool reported = false;
  for (Place next{request, Tree(step, request).root(), 0};;) {
    fault = open_place(step, next);
    Turn turn(step, fault);
    const u32 token = turn.choose();
    u32 child = kNoRow;
    if (place.depth < p.drafts.count && fault == kSound) [[unlikely]]
      child = Tree(step, place.request).child(place.row, token, fault);
    reported = turn.report(token);
    if (block_rank() == 0 && thread_index() == 0)
      write(place.depth, fault == kSound || p.valid != nullptr ? token : kNoToken, place.row);
    if (child == kNoRow || fault != kSound) [[likely]]
      break;
    next = {place.request, child, place.depth + 1};
    __syncthreads();
    if (thread_index() == 0) summaries().accepted[next.depth - 1] = static_cast<i32>(token);
  }

  const u32 depth = place.depth;
  request = place.request;
  if (block_rank() != 0) return request;
  if (!reported || depth < p.drafts.count) [[unlikely]] {
    if (thread_index() > depth && thread_index() <= p.drafts.count) write(thread_index(), kNoToken, kNoRow);
    report_nothing(step, output(depth + (reported ? 1 : 0)), output(p.drafts.count + 1));
  }
  if (thread_index() != 0) return request;
  if (fault != kSound) [[unlikely]]
    count_invalid(launch, fault);
  if (p.valid != nullptr) p.valid[request] = fault == kSound;
  if (p.advanced_offsets != nullptr) p.advanced_offsets[request] = summaries().stream.next_offset();
  if (p.drafts.accepted != nullptr) p.drafts.accepted[request] = static_cast<i32>(depth);
  return request;
}

INGOT_KERNEL(const __grid_constant__ StepParams step, const LaunchState launch) {
  set_up_block();
  join_stream_order(launch);
  for (u32 request = blockIdx.x / kBlocks; request < step.common.outputs; request += gridDim.x / kBlocks) {
    request = serve(step, request, launch);
    __syncthreads();
  }
}

}  // namespace ingot::kernels::sampling
