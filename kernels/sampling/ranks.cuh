// Where tokens stand in a row: one's value and rank, and the greatest few in order.
#pragma once

#include "kernels/sampling/draw.cuh"
#include "kernels/sampling/select.cuh"

namespace ingot::kernels::sampling {

__forceinline__ void for_each_token(auto& span, auto visit) {
  span.template for_quads<1>([&](const float4& quad, u32 token) {
    visit(quad.x, token);
    visit(quad.y, token + 1);
    visit(quad.z, token + 2);
    visit(quad.w, token + 3);
  });
}

__forceinline__ float value_of(Team& team, auto& span, u32 wanted) {
  u32 bits = 0;
  for_each_token(span,
                 [&](float value, u32 token) { bits = token == wanted ? __float_as_uint(value) : bits; });
  return __uint_as_float(team.maxima({bits, 0}).x);
}

// The number of tokens that are at least as great as a finite value.
__forceinline__ u32 rank_of(Team& team, auto& span, float least) {
  u32 count = 0;
  for_each_token(span, [&](float value, u32 /*token*/) { count += value >= least ? 1 : 0; });
  return team.sum(count, {}).total;
}

// The next in the order of for_greatest(). Slow, but it needs no room however many tokens tie.
__forceinline__ Candidate next_greatest(Team& team, auto& span, const Candidate& last) {
  const auto precedes = [](const Candidate& first, const Candidate& second) {
    return first.value > second.value || (first.value == second.value && first.token < second.token);
  };
  Candidate best{minus_infinity(), 0};
  for_each_token(span, [&](float value, u32 token) {
    if (precedes(last, {value, token}) && precedes({value, token}, best)) best = {value, token};
  });
  const float value = from_signed_key(team.maxima({signed_key(best.value), 0}).x);
  return {value, ~team.maxima({best.value == value ? ~best.token : 0, 0}).x};
}

// One thread of the team calls emit(place, candidate) for each of `count` places, from the greatest value
// down and among equals from the lowest token up. Past the last finite value, the value is -inf.
__forceinline__ void for_greatest(Team& team, auto& span, const Survey& row, u32 count, auto emit) {
  Bracket bracket = top_k_bracket(team, count, row.maximum, row.own_maximum);
  List list;
  if (!gather(team, span, ByCount{}, bracket, list, true) || bracket.above != 0) {
    Candidate last{-minus_infinity(), 0};
    for (u32 place = 0; place < count; ++place) {
      last = next_greatest(team, span, last);
      if (leads_team()) emit(place, last);
    }
    return;
  }
  if (block_rank() != 0) return;
  list.deal();
  constexpr u32 kTokenBits = 20;
  const u32 greater = list.rank(ByCount::key(list.mine().value), 1U).above;
  const Rank<u32> place = list.rank(~(greater << kTokenBits | list.mine().token), 1U);
  // A thread with no entry is past the list's end, and so has a place of its own.
  const u32 index = place.counts ? place.above : threadIdx.x;
  if (index < count) emit(index, place.counts ? list.mine() : Candidate{minus_infinity(), 0});
}

}  // namespace ingot::kernels::sampling
