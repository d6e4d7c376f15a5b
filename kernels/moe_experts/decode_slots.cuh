// The slots of one or two tokens, one to a lane. Every warp of the decode kernel groups them into tiles for
// itself, which takes no barrier. A tile has a column for each token, and at most one slot in each.
#pragma once

#include "kernels/moe_experts/params.h"
#include "kernels/moe_routing/placement.cuh"
#include "kernels/moe_routing/router.cuh"

namespace ingot::kernels::moe_experts {

using moe_routing::kInvalidRow, moe_routing::kNoRow, moe_routing::Router;

// For a dividend below 2^20. Its chain of instructions is shorter than an integer division's.
__forceinline__ u32 quotient(u32 dividend, u32 divisor) {
  return static_cast<u32>(__fdividef(static_cast<float>(dividend) + 0.5F, static_cast<float>(divisor)));
}

struct alignas(8) Tile {
  u32 expert;
  u32 slots;  // a bit for each
};

struct Choices {
  u32 ids[32];
  float weights[32];
  bool valid[kDecodeTokens];

  // The whole block calls this.
  __forceinline__ void route(const RouterParams& p, Router* routers) {
    if (const u32 token = warp_index(); token < p.tokens) {
      const moe_routing::Choice choice = routers[token].choose(p, token);
      if (const u32 slot = token * p.top_k + lane_index(); lane_index() < p.top_k) {
        ids[slot] = choice.expert;
        weights[slot] = choice.weight;
      }
      if (lane_index() == 0) valid[token] = choice.valid;
      fence_shared_for_tma();  // the routers' memory becomes stages
    }
    __syncthreads();
  }
};

// The whole warp calls each function.
struct Slots {
  u32 absent;   // a bit for each slot that is served elsewhere
  u32 invalid;  // or that names no expert
  float weight = 0;
  u32 tiles;

  // `chosen` is null if the ids are in global memory. `meanwhile()` runs while they load.
  __forceinline__ Slots(const DecodeParams& p, const Choices* chosen, Tile (&listed)[32], auto meanwhile) {
    const DispatchParams& given = p.sort.dispatch;
    const u32 slot = lane_index();
    u64 id = ~u64{0};
    if (slot < given.tokens * given.top_k) {
      const float* const on_input = p.experts.products[kGateUp].slot_weights;
      weight = chosen != nullptr ? chosen->weights[slot]
                                 : (on_input != nullptr ? on_input : p.combine.weights)[slot];
      id = chosen != nullptr ? chosen->ids[slot] : moe_routing::id_of(given, slot);
    }
    meanwhile();
    const u32 expert = moe_routing::served_expert(given, id);
    absent = ballot(expert == kNoRow);
    invalid = ballot(expert == kInvalidRow);
    // A token that names an expert again needs another tile.
    const u32 earlier = (1U << slot) - 1;
    u32 mates = earlier + 1;
    if (given.tokens > 1) {
      const u32 alike = __match_any_sync(kAllLanes, expert);
      const u32 repeats = __popc(alike & of_token(given, slot >= given.top_k) & earlier);
      mates = alike & __match_any_sync(kAllLanes, repeats);
    }
    const bool leads = expert < kInvalidRow && (mates & earlier) == 0;
    const u32 leaders = ballot(leads);
    if (leads) listed[__popc(leaders & earlier)] = {expert, mates};
    tiles = __popc(leaders);
    __syncwarp();
  }

  __forceinline__ bool is_invalid() const { return (invalid >> lane_index() & 1) != 0; }

  // A bit for each of its slots.
  static __forceinline__ u32 of_token(const DispatchParams& p, u32 token) {
    return token < p.tokens ? kAllLanes >> (32 - p.top_k) << token * p.top_k : 0;
  }
};

}  // namespace ingot::kernels::moe_experts
