// A server's sampling step. A cluster takes one request at a time: it edits and filters a row, draws a token,
// reports on it, and goes on to the next row if a draft foresaw the token.

// For the headers that it shares with the samplers. A step has no windows.
#define WINDOW_STEPS 8

#include "kernels/sampling/report.cuh"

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
                        (reports(step_) && !reads_again(step_) && !processed());
    const Peak peak = read_row(weighs || (!greedy() && filters.proposes()) ? filters.factor : 0);
    weights_.maximum = peak.maximum;
    weights_.factor = filters.factor;
    drawable_ = fault_ == kSound && is_finite(peak.maximum);
    note(fault_of(peak));
    if (peak.maximum < kLowestMaximum) return 0;
    const u64 own_mass = weighs && drawable_ ? weigh_row(weights_) : 0;
    if (greedy() || !drawable_)
      return peak.first + first_lane(value_of(peak.first + thread_index() % kSegment) == peak.maximum);
    return draw(own_mass);
  }

  // Writes the log-probabilities and the rank, or returns false if there are none.
  __forceinline__ bool report(u32 token) {
    if (!drawable_ || (fault_ != kSound && p_.valid == nullptr)) return false;
    if (!reports(step_)) [[likely]]
      return true;
    const Cause fault = write_report(step_, weights_, token);
    note(fault);
    return fault == kSound;
  }

 private:
  static __forceinline__ bool is_finite(float value) { return fabsf(value) <= kLargest; }

  static __forceinline__ const Place& place() { return summaries().place; }
  static __forceinline__ bool greedy() { return summaries().filters.greedy; }
  static __forceinline__ bool processed() { return summaries().filters.processed; }

  __forceinline__ void note(Cause cause) { fault_ = fault_ == kSound ? cause : fault_; }

  // Which way the token is drawn depends on the request alone, and not on what is reported.
  __forceinline__ u32 draw(u64 own_mass) {
    const Filters& filters = summaries().filters;
    const auto tests = [&] { return static_cast<u32>(summaries().draft) < p_.vocabulary; };
    const auto narrow = [&] { return filters.only_top_p() && filters.top_p < kLeastProposingTopP; };
    float floor = narrow() ? floor_of_nucleus(weights_) : kLowestLive;
    Candidate drawn{weights_.maximum, kNoToken};
    if (filters.proposes() && !tests() && floor == kLowestLive) drawn = draw_by_proposals(weights_, own_mass);
    u64 mass = 0;
    if (filters.any() && (drawn.token == kNoToken || processed())) {
      if (filters.only_top_p() && !narrow()) floor = floor_of_nucleus(weights_);
      apply_filters(floor, weights_);
      // A proposal's test rounds otherwise than the search for the cut-off.
      weights_.lowest_weight = fminf(weights_.lowest_weight, weights_.unfiltered(drawn.value));
      if (tests() || processed()) mass = kept_mass(weights_);
      if (processed() && lane_index() == 0) row_mass() = mass;
      __syncwarp();
    }
    if (drawn.token != kNoToken) return drawn.token;
    if (!tests()) [[likely]]
      return race(weights_);
    // Each request's last row has no probabilities.
    const u8* drafted = p_.drafts.rows + (place().row - place().request) * p_.drafts.row_bytes;
    const Verdict verdict = verify(weights_, filters.any() ? mass : row_mass(), drafted, step_.draft_type);
    if (!verdict.sound) note(Cause::kScore);
    return verdict.token;
  }

  const StepParams& step_;
  const Params& p_;
  Cause& fault_;
  Weights weights_{0, 1};
  bool drawable_ = false;
};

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
    Child child{kNoRow, fault};
    if (place.depth < p.drafts.count && fault == kSound) [[unlikely]]
      child = child_of_place(step, token);
    fault = child.fault;
    reported = turn.report(token);
    if (block_rank() == 0 && thread_index() == 0)
      write(place.depth, fault == kSound || p.valid != nullptr ? token : kNoToken, place.row);
    if (child.row == kNoRow || fault != kSound) [[likely]]
      break;
    next = {place.request, child.row, place.depth + 1};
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
