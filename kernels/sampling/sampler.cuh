// Filters a row, and then draws a token from it or writes it out. A cluster takes one row at a time.
#include "kernels/sampling/draw.cuh"
#include "kernels/sampling/select.cuh"

namespace ingot::kernels::sampling {

// The work for one output.
class Job {
 public:
  __forceinline__ Job(const Params& p, Team& team, u32 output, u32 row)
      : p_(p),
        team_(team),
        output_(output),
        temperature_(kLogits ? p.temperature.of(p.settings_per_token ? output : row) : 1),
        top_k_(p.top_k.of(p.settings_per_token ? output : row)),
        top_p_(p.top_p.of(p.settings_per_token ? output : row)),
        min_p_(p.min_p.of(p.settings_per_token ? output : row)),
        stream_(p, output),
        span_({p, row}, p.vocabulary) {}

  __forceinline__ void run(bool row_exists, const LaunchState& launch) {
    const bool draws = p_.result == Result::token;
    const bool masks = p_.result == Result::masked_logits;
    if (draws) stream_.post_draw(&PhiloxBlock::low);
    const Survey row = survey(team_, span_);

    const bool has_mass = row_exists && row.maximum >= kLowestMaximum;
    const bool sound_settings =
        temperature_ >= 0 && temperature_ <= kLargest && top_p_ == top_p_ && min_p_ == min_p_;
    const bool drawable = has_mass && row.maximum <= kLargest && sound_settings;
    // Masking only ranks the logits, which infinities do not hinder.
    const bool spoilt = row.any_bad || (!drawable && !masks);
    if (leads_team()) {
      if (p_.valid != nullptr) p_.valid[output_] = drawable && !row.any_bad;
      if (p_.advanced_offsets != nullptr) p_.advanced_offsets[output_] = stream_.next_offset();
      if (spoilt) {
        count_invalid(launch, !row_exists               ? Cause::kRowIndex
                              : !sound_settings         ? Cause::kSetting
                              : has_mass || row.any_bad ? Cause::kScore
                                                        : Cause::kNoToken);
      }
    }
    const bool tolerated = p_.valid != nullptr || (p_.tolerate_spoilt_rows && row_exists && sound_settings);
    const bool invalid = spoilt && !(draws && tolerated);

    const bool greedy = !drawable || temperature_ == 0;
    Weights weights(row.maximum, greedy ? 1 : temperature_);
    const bool filters_k = top_k_ > 0 && static_cast<u32>(top_k_) < p_.vocabulary;
    if (drawable && !invalid && (p_.log_probabilities != nullptr || (p_.joint && filters_k && top_p_ < 1))) {
      whole_mass_ = total_mass(team_, span_, weights).total;
    }
    if (invalid || (greedy && !(has_mass && masks)) || (draws && top_k_ == 1))
      return take_first(has_mass && !invalid, invalid, weights);

    if (filters_k) {
      Bracket bracket = top_k_bracket(team_, top_k_, row.maximum, row.own_maximum);
      List list;
      const bool listed = gather(team_, span_, ByCount{}, bracket, list, draws);
      if (listed && draws && bracket.above == 0) return draw_from_list(list, weights);
      weights.lowest_value = ByCount::value(listed ? cut_off(list, ByCount{}, bracket) : bracket.low);
    }
    if (masks) {
      return write([&](float value, u32 /*token*/) {
        return value >= weights.lowest_value ? value : minus_infinity();
      });
    }
    Share share{};
    if (top_p_ < 1) {
      ByMass order{weights};
      if (p_.joint) order.weights.lowest_value = kLowestLive;
      Bracket bracket = top_p_bracket(team_, span_, order, top_p_);
      List list;
      const bool listed = gather(team_, span_, order, bracket, list, false);
      const float cut = __uint_as_float(listed ? cut_off(list, order, bracket) : bracket.low);
      weights.drop_below(cut);
      if (listed && cut >= min_p_weight(weights) && !(p_.joint && filters_k)) {
        share = kept_share(bracket);
        team_.release_peers();
      }
    }
    weights.drop_below(min_p_weight(weights));

    // Where the blocks' shares are known, only the one that holds the point needs those of its warps.
    if (share.total == 0 || (draws && share.holds(shared().random)))
      share = total_mass(team_, span_, weights, share);
    team_.release_peers();
    if (draws)
      return draw(span_, weights, share, shared().random,
                  [&](const Candidate& drawn) { emit(drawn, weights); });
    const float reciprocal = 1 / static_cast<float>(share.total);
    write([&](float value, u32 /*token*/) { return weights(value) * reciprocal; });
  }

 private:
  __forceinline__ float min_p_weight(const Weights& weights) const {
    return fminf(min_p_, 1) * weights.unfiltered(weights.maximum);
  }

  // Greedy: the first of the maxima. An invalid output has none.
  __forceinline__ void take_first(bool has_mass, bool invalid, const Weights& weights) {
    const u32 first = has_mass ? first_maximum(team_, span_, weights.maximum) : invalid ? kNoToken : 0;
    if (p_.result == Result::token) {
      if (leads_team()) emit({weights.maximum, first}, weights);
      return;
    }
    const float nothing = invalid                              ? not_a_number()
                          : p_.result == Result::masked_logits ? minus_infinity()
                                                               : 0;
    write([&](float /*value*/, u32 token) { return has_mass && token == first ? 1 : nothing; });
  }

  // When all that top-k may keep fits a list, the other filters and the draw need no more passes.
  __forceinline__ void draw_from_list(List& list, const Weights& weights) {
    if (block_rank() != 0) return;
    list.deal();
    const Candidate& mine = list.mine();
    const float weight = weights(mine.value);
    const bool in_top_k = list.rank(ByCount::key(mine.value), 1U).above < static_cast<u32>(top_k_);
    team_.release_peers();
    u64 mass = in_top_k ? mass_of(weight) : 0;
    if (top_p_ < 1) {
      const Rank<u64> rank = list.rank(__float_as_uint(weight), mass);
      if (rank.above >= nucleus_mass(top_p_, p_.joint ? whole_mass_ : rank.total)) mass = 0;
    }
    if (weight < min_p_weight(weights)) mass = 0;
    const Rank<u64> in_order = list.rank(~mine.token, mass);
    if (in_order.counts && __umul64hi(shared().random, in_order.total) - in_order.above < mass)
      emit(mine, weights);
  }

  __forceinline__ void emit(const Candidate& drawn, const Weights& weights) const {
    if (p_.wide_ids) {
      static_cast<i64*>(p_.tokens)[output_] = static_cast<i32>(drawn.token);
    } else {
      static_cast<u32*>(p_.tokens)[output_] = drawn.token;
    }
    if (p_.log_probabilities == nullptr) return;
    p_.log_probabilities[output_] =
        whole_mass_ != 0 ? weights.log_probability(drawn.value, whole_mass_) : not_a_number();
  }

  template <class Map>
  __forceinline__ void write(Map map) {
    u8* row = p_.output + output_ * p_.output_row_bytes;
    span_.for_quads([&](const float4& quad, u32 token) {
      store_quad(
          row, p_.output_type, token, p_.vocabulary,
          {map(quad.x, token), map(quad.y, token + 1), map(quad.z, token + 2), map(quad.w, token + 3)});
    });
  }

  const Params& p_;
  Team& team_;
  u32 output_;
  float temperature_;
  i32 top_k_;
  float top_p_;
  float min_p_;
  Stream stream_;
  Span<InputRow> span_;
  u64 whole_mass_ = 0;  // before any filter; summed only if it is needed
};

__forceinline__ u64 source_row(const Params& p, u32 output) {
  if (p.indices == nullptr) return output;
  return p.wide_ids ? static_cast<const i64*>(p.indices)[output] : static_cast<const i32*>(p.indices)[output];
}

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  join_stream_order(launch);
  Team team;
  for (u32 output = blockIdx.x / kBlocks; output < p.outputs; output += gridDim.x / kBlocks) {
    const u64 row = source_row(p, output);
    const bool exists = row < p.input_rows;
    Job(p, team, output, exists ? row : 0).run(exists, launch);
    team.finish_row();
  }
}

}  // namespace ingot::kernels::sampling
