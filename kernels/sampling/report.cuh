// What a step says about a token: its log-probability and rank, and the likeliest others.
#pragma once

#include "kernels/sampling/place.cuh"
#include "kernels/sampling/proposals.cuh"
#include "kernels/sampling/ranks.cuh"

namespace ingot::kernels::sampling {

__forceinline__ Cause fault_of(const Peak& peak) {
  if (peak.any_bad || peak.maximum > kLargest) return Cause::kScore;
  return peak.maximum < kLowestMaximum ? Cause::kNoToken : kSound;
}

__forceinline__ bool reads_again(const StepParams& step) {
  return step.reports.mode == Logprobs::raw && (summaries().row.edited || summaries().filters.tempered);
}

// If the row is read again and is bad as given, it writes nothing.
INGOT_SELDOM Cause write_report(const StepParams& step, Weights weights, u32 token) {
  Summaries& s = summaries();
  const Params& p = step.common;
  const Reports& to = step.reports;
  if (reads_again(step)) {
    weights = Weights(0, 1);
    prefetch_start(s.row.logits.row, p.input_type, p.vocabulary);
    __syncthreads();
    if (thread_index() == 0) s.row.edited = false;
    __syncthreads();
    const Peak peak = read_row(weights.factor);
    if (fault_of(peak) != kSound) return fault_of(peak);
    weights.maximum = peak.maximum;
    weigh_row(weights);
  }
  const bool certain = s.filters.processed && s.filters.greedy;
  const auto log_probability = [&](const Candidate& of) {
    if (certain) return of.token == token ? 0 : minus_infinity();
    const bool kept =
        of.value >= weights.lowest_value && weights.unfiltered(of.value) >= weights.lowest_weight;
    return kept || !s.filters.processed ? weights.log_probability(of.value, row_mass()) : minus_infinity();
  };

  const u32 output = s.place.request * (p.drafts.count + 1) + s.place.depth;
  const float value = value_of(token);
  if (to.top_count != 0) list_greatest(to.top_count, weights.maximum);
  const u32 rank = to.ranks == nullptr || certain ? 1 : rank_of(value);
  if (block_rank() == 0 && thread_index() == 0) {
    if (p.log_probabilities != nullptr) p.log_probabilities[output] = log_probability({value, token});
    if (to.ranks != nullptr) to.ranks[output] = static_cast<i32>(rank);
  }
  if (to.top_count == 0 || block_rank() != 0 || thread_index() >= 32) return kSound;
  const Candidate top =
      thread_index() < to.top_count ? s.sorted_tokens[thread_index()] : Candidate{minus_infinity(), 0};
  const float result = top.value >= kLowestLive ? log_probability(top) : minus_infinity();
  const u32 listed = or_unlisted(top.token, result >= kLowestLive);
  if (thread_index() >= to.top_count) return kSound;
  to.top_tokens[output * to.top_count + thread_index()] =
      static_cast<i32>(listed < p.vocabulary ? listed : kNoToken);
  to.top_log_probabilities[output * to.top_count + thread_index()] = result;
  return kSound;
}

// For places past a request's last token, and for one whose row is bad.
INGOT_SELDOM void report_nothing(const StepParams& step, u32 first, u32 end) {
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

}  // namespace ingot::kernels::sampling
