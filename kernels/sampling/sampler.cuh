// Filters a row, and then draws a token from it or writes it out. A cluster takes one row at a time.
#include "kernels/sampling/draw.cuh"
#include "kernels/sampling/philox.h"
#include "kernels/sampling/select.cuh"

namespace ingot::kernels::sampling {

constexpr u32 kNoToken = 0xFFFFFFFF;

// The work for one output.
class Job {
 public:
  __forceinline__ Job(const Params& p, Team& team, u32 output, u32 row)
      : p_(p),
        team_(team),
        output_(output),
        temperature_(kLogits ? p.temperature.of(row) : 1),
        top_k_(p.top_k.of(row)),
        top_p_(p.top_p.of(row)),
        min_p_(p.min_p.of(row)),
        offset_(p.offset.of(output)),
        seed_(p.seed.of(output)),
        span_(p, row) {}

  __forceinline__ void run(bool row_exists) {
    // Passing through shared memory orders each block's reading of the offset before its advance. With a seed
    // of its own, a request's stream does not depend on where it is in the batch.
    const bool draws = p_.result == Result::token;
    if (draws && threadIdx.x == 0)
      shared().random = philox(seed_, {offset_, p_.seed.stride != 0 ? 0 : output_}).low;
    bool any_nan = false;
    const float maximum = find_maximum(any_nan);
    if (draws) random_ = shared().random;

    const bool has_mass = row_exists && maximum >= kLowestMaximum;
    const bool sound_settings =
        temperature_ >= 0 && temperature_ <= kLargest && top_p_ == top_p_ && min_p_ == min_p_;
    const bool drawable = has_mass && maximum <= kLargest && sound_settings;
    if (leads()) {
      if (p_.valid != nullptr) p_.valid[output_] = drawable && !any_nan;
      if (p_.advanced_offsets != nullptr) p_.advanced_offsets[output_] = offset_ + 1;
    }

    const bool greedy = !drawable || temperature_ == 0;
    Weights weights(maximum, greedy ? 1 : temperature_);
    const bool filters_k = top_k_ > 0 && static_cast<u32>(top_k_) < p_.vocabulary;
    if (drawable && (p_.log_probabilities != nullptr || (p_.joint && filters_k && top_p_ < 1))) {
      whole_mass_ = total_mass(team_, span_, weights).total;
    }
    if (greedy && !(has_mass && p_.result == Result::masked_logits)) return take_first(has_mass, weights);

    if (filters_k) {
      const ByCount order{static_cast<u32>(top_k_)};
      const Bracket bracket = narrow(team_, span_, order, maximum);
      if (draws && bracket.above + bracket.inside <= kListCapacity) {
        return draw_from_list(List(span_, order, {bracket.low, ByCount::highest_key(maximum)}), weights);
      }
      weights.lowest_value = ByCount::value(cut_off(span_, order, bracket));
    }
    if (p_.result == Result::masked_logits) {
      return write([&](float value, u32 /*token*/) {
        return value >= weights.lowest_value ? value : minus_infinity();
      });
    }
    if (top_p_ < 1) {
      ByMass order{weights, top_p_};
      if (p_.joint) order.weights.lowest_value = kLowestLive;
      weights.lowest_weight = __uint_as_float(cut_off(span_, order, narrow(team_, span_, order, maximum)));
    }
    weights.lowest_weight = fmaxf(weights.lowest_weight, min_p_weight(weights));

    const Share share = total_mass(team_, span_, weights);
    if (p_.result == Result::probabilities) {
      const float reciprocal = 1 / static_cast<float>(share.total);
      return write([&](float value, u32 /*token*/) { return weights(value) * reciprocal; });
    }
    // In warps past the point this wraps round, and is too great.
    const u64 point = __umul64hi(random_, share.total) - share.before;
    if (point >= share.own) return;
    const Candidate drawn = token_at(span_, weights, point);
    if (lane_index() == 0) emit(drawn, weights);
  }

 private:
  static __forceinline__ bool leads() { return block_rank() == 0 && threadIdx.x == 0; }

  __forceinline__ float find_maximum(bool& any_nan) {
    float maximum = minus_infinity();
    span_.for_tokens([&](float value, u32 /*token*/) {
      maximum = fmaxf(maximum, value);
      any_nan |= value != value;
    });
    const uint2 found = team_.maxima({signed_key(maximum), any_nan});
    any_nan = found.y != 0;
    return from_signed_key(found.x);
  }

  __forceinline__ float min_p_weight(const Weights& weights) const {
    return fminf(min_p_, 1) * weights.unfiltered(weights.maximum);
  }

  // Greedy: the first of the maxima.
  __forceinline__ void take_first(bool has_mass, const Weights& weights) {
    u32 first = kNoToken;
    span_.for_tokens([&](float value, u32 token) {
      if (has_mass && value == weights.maximum) first = min(first, token);
    });
    first = ~team_.maxima({~first, 0}).x;
    if (p_.result == Result::token) {
      if (leads()) emit({weights.maximum, has_mass ? first : 0}, weights);
      return;
    }
    const float nothing = p_.result == Result::masked_logits ? minus_infinity() : 0;
    write([&](float /*value*/, u32 token) { return token == first ? 1 : nothing; });
  }

  // When all that top-k may keep fits a list, the other filters and the draw need no more passes.
  __forceinline__ void draw_from_list(List list, const Weights& weights) {
    if (block_rank() != 0) return;
    list.deal();
    const Candidate& mine = list.mine();
    const float weight = weights(mine.value);
    const bool in_top_k = list.rank(ByCount::key(mine.value), 1).above < static_cast<u32>(top_k_);
    u64 mass = in_top_k ? mass_of(weight) : 0;
    if (top_p_ < 1) {
      const Rank rank = list.rank(__float_as_uint(weight), mass);
      if (rank.above >= nucleus_mass(top_p_, p_.joint ? whole_mass_ : rank.total)) mass = 0;
    }
    if (weight < min_p_weight(weights)) mass = 0;
    const Rank in_order = list.rank(~mine.token, mass);
    if (in_order.total != 0 && __umul64hi(random_, in_order.total) - in_order.above < mass)
      emit(mine, weights);
  }

  __forceinline__ void emit(const Candidate& drawn, const Weights& weights) const {
    if (p_.wide_ids) {
      static_cast<i64*>(p_.tokens)[output_] = drawn.token;
    } else {
      static_cast<u32*>(p_.tokens)[output_] = drawn.token;
    }
    if (p_.log_probabilities == nullptr) return;
    p_.log_probabilities[output_] =
        whole_mass_ != 0 ? weights.log_probability(drawn.value, whole_mass_) : __uint_as_float(0x7FC00000);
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
  u64 offset_;
  u64 seed_;
  Span span_;
  u64 random_ = 0;
  u64 whole_mass_ = 0;  // before any filter; summed only if it is needed
};

__forceinline__ u64 source_row(const Params& p, u32 output) {
  if (p.indices == nullptr) return output;
  return p.wide_ids ? static_cast<const i64*>(p.indices)[output] : static_cast<const i32*>(p.indices)[output];
}

INGOT_KERNEL(const __grid_constant__ Params p) {
  join_stream_order();
  Team team;
  for (u32 output = blockIdx.x / kBlocks; output < p.outputs; output += gridDim.x / kBlocks) {
    const u64 row = source_row(p, output);
    const bool exists = row < p.input_rows;
    Job(p, team, output, exists ? row : 0).run(exists);
  }
  // A block's shared memory must outlive its peers' reads.
  sync_team();
}

}  // namespace ingot::kernels::sampling
