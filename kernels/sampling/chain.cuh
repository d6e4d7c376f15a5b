// Chain speculative sampling. A cluster takes one request at a time, and reads only the rows that it draws
// from.
#include "kernels/sampling/draw.cuh"

namespace ingot::kernels::sampling {

__forceinline__ const u8* draft_row(const Params& p, u32 request, u32 position) {
  return p.drafts.rows + (request * p.drafts.count + position) * p.drafts.row_bytes;
}

__forceinline__ InputRow target_row(const Params& p, u32 request, u32 position) {
  return {p, request * (p.drafts.count + 1) + position};
}

// max(target - draft, 0). Where either is bad it is negative or not finite, for the survey to find.
__forceinline__ float excess(float target, float draft) {
  const float lesser = fminf(target, draft);
  return fmaf(draft, 0, lesser < 0 ? lesser : target - lesser);
}

// What a target row has over a draft row, if there is one.
struct Residual {
  InputRow target;
  const u8* draft;

  __forceinline__ void prefetch(u32 first, u32 end) const {
    target.prefetch(first, end);
    prefetch_draft(first, end);
  }

  __forceinline__ void load(float4* slots, u32 steps, u32 first) const {
    if (lane_index() == 0) prefetch_draft(first, first + steps * 128);
    target.load(slots, steps, first);
    if (draft != nullptr) subtract(slots, steps, draft, target.p.input_type, first, target.p.vocabulary);
  }

 private:
  __forceinline__ void prefetch_draft(u32 first, u32 end) const {
    if (draft != nullptr) prefetch_tokens(draft, target.p.input_type, first, min(end, target.p.vocabulary));
  }

  static __noinline__ void subtract(float4* slots, u32 steps, const u8* row, Element type, u32 first,
                                    u32 vocabulary) {
    constexpr u32 kInFlight = 8;
    const u32 limit = vector_limit(row, type, vocabulary);
    const u32 vectors = first < limit ? min(steps, ceil_div(limit - first, 128U)) : 0;
    const auto take = [&](u32 step, const float4& quad) {
      float4& slot = slots[step * 32];
      slot = {excess(slot.x, quad.x), excess(slot.y, quad.y), excess(slot.z, quad.z), excess(slot.w, quad.w)};
    };
#pragma unroll 1
    for (u32 begin = 0; begin < vectors; begin += kInFlight) {
      uint4 words[kInFlight];
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i)
        words[i] = load_words(row, type, first + min(begin + i, vectors - 1) * 128);
#pragma unroll
      for (u32 i = 0; i < kInFlight; ++i) {
        if (begin + i < vectors) take(begin + i, quad_of(type, words[i]));
      }
    }
    const auto load = [&](u32 token) { return token < vocabulary ? load_element(row, type, token) : 0; };
#pragma unroll 1
    for (u32 step = vectors; step < steps; ++step) {
      const u32 token = first + step * 128;
      take(step, {load(token), load(token + 1), load(token + 2), load(token + 3)});
    }
  }

  static __forceinline__ uint4 load_words(const u8* row, Element type, u32 token) {
    if (type == Element::fp32) return reinterpret_cast<const uint4*>(row)[token / 4];
    const uint2 pair = reinterpret_cast<const uint2*>(row)[token / 4];
    return {pair.x, pair.y, 0, 0};
  }

  static __forceinline__ float4 quad_of(Element type, const uint4& words) {
    if (type != Element::fp32) return widen_quad(type, words.x, words.y);
    return {__uint_as_float(words.x), __uint_as_float(words.y), __uint_as_float(words.z),
            __uint_as_float(words.w)};
  }
};

struct Verdict {
  u32 emitted;
  u32 accepted;
  i32 rejected_token;  // negative if the chain just ended
  bool impossible;     // it was rejected since its draft or its target is no probability
};

// Each warp judges all of the drafts, a lane to each, which is quicker than sharing one warp's verdict.
__forceinline__ Verdict judge(const Params& p, u32 request, const Stream& stream) {
  Verdict verdict{0, 0, -1, false};
  for (u32 begin = 0; begin < p.drafts.count; begin += 32) {
    const u32 position = begin + lane_index();
    const i32 token = position < p.drafts.count ? p.drafts.tokens[request * p.drafts.count + position] : -1;
    float draft = 0;
    float target = 0;
    if (static_cast<u32>(token) < p.vocabulary) {
      draft = load_element(draft_row(p, request, position), p.input_type, token);
      target = load_element(target_row(p, request, position).address(), p.input_type, token);
    }
    const bool possible = is_probability(draft) && is_probability(target);
    const auto passes = [&](u64 random) { return possible && is_accepted(random, draft, target); };
    const PhiloxBlock random = stream.block(position + 1);
    const u32 failed = ballot(!passes(random.low));
    if (verdict.emitted == begin) {
      verdict.emitted += failed != 0 ? __ffs(failed) - 1 : 32;
      if (failed != 0) verdict.rejected_token = from_lane(token, verdict.emitted - begin);
      verdict.impossible = (ballot(!possible) & failed & ~(failed - 1)) != 0;
    }
    const u32 ends = ballot(static_cast<u32>(token) >= p.vocabulary);
    const u32 before_end = ~ends & (ends - 1);
    verdict.accepted += __popc(ballot(position < verdict.emitted || passes(random.high)) & before_end);
    if (ends != 0) break;
  }
  return verdict;
}

__forceinline__ void sample_chain(const Params& p, Team& team, u32 request, const LaunchState& launch) {
  const Stream stream(p, request);
  // The sampler that drew a draft with this seed and offset used the other half.
  stream.post_draw(&PhiloxBlock::high);
  const Verdict verdict = judge(p, request, stream);
  i32* tokens = static_cast<i32*>(p.tokens) + request * (p.drafts.count + 1);

  constexpr Cause kSound = Cause::kCount;
  const bool known_token = verdict.rejected_token < static_cast<i32>(p.vocabulary);
  Cause fault = !known_token ? Cause::kDraftToken : verdict.impossible ? Cause::kScore : kSound;
  const auto emit = [&](const Candidate& drawn) {
    tokens[verdict.emitted] =
        static_cast<i32>(fault == kSound || p.valid != nullptr ? drawn.token : kNoToken);
  };
  const u8* draft =
      known_token && verdict.rejected_token >= 0 ? draft_row(p, request, verdict.emitted) : nullptr;
  // If the target nowhere exceeds the draft, the second turn draws from the target itself.
  for (;; draft = nullptr) {
    Span<Residual> span({target_row(p, request, verdict.emitted), draft}, p.vocabulary);
    const Survey row = survey(team, span);
    const bool has_mass = row.maximum >= kLowestMaximum;
    if (fault == kSound && (row.any_bad || row.maximum > kLargest)) fault = Cause::kScore;
    if (!has_mass && draft != nullptr) continue;

    if (fault == kSound && !has_mass) fault = Cause::kNoToken;
    if (has_mass && row.maximum <= kLargest) {
      const Weights weights(row.maximum, 1);
      const Share share = total_mass(team, span, weights);
      team.release_peers();
      draw(span, weights, share, shared().random, emit);
    } else {
      const u32 first = has_mass ? first_maximum(team, span, row.maximum) : 0;
      if (leads_team()) emit({row.maximum, first});
    }
    break;
  }

  if (block_rank() != 0) return;
  for (u32 position = threadIdx.x; position <= p.drafts.count; position += INGOT_THREADS) {
    if (position == verdict.emitted) continue;
    tokens[position] = position < verdict.emitted ? p.drafts.tokens[request * p.drafts.count + position] : -1;
  }
  if (threadIdx.x != 0) return;
  if (fault != kSound) count_invalid(launch, fault);
  if (p.valid != nullptr) p.valid[request] = fault == kSound;
  if (p.advanced_offsets != nullptr) p.advanced_offsets[request] = stream.next_offset();
  if (p.drafts.emitted != nullptr) atomicAdd(p.drafts.emitted + request, static_cast<i32>(verdict.emitted));
  if (p.drafts.accepted != nullptr)
    atomicAdd(p.drafts.accepted + request, static_cast<i32>(verdict.accepted));
}

INGOT_KERNEL(const __grid_constant__ Params p, const LaunchState launch) {
  join_stream_order(launch);
  Team team;
  for (u32 request = blockIdx.x / kBlocks; request < p.outputs; request += gridDim.x / kBlocks) {
    sample_chain(p, team, request, launch);
    team.finish_row();
  }
}

}  // namespace ingot::kernels::sampling
