// From a few tokens' logits or ids to a list of the experts that they need. Every block does this for itself.
#pragma once

#include "kernels/gemv/spans.cuh"
#include "kernels/moe_decode/params.h"
#include "kernels/moe_routing/placement.cuh"
#include "kernels/moe_routing/router.cuh"

namespace ingot::kernels::moe_decode {

using gemv::kMostTokens, gemv::Tile;
using moe_routing::kInvalidRow, moe_routing::Router;

constexpr u32 kSharedTile = kMostSlots;

class Tiles {
 public:
  // The whole block calls this, and then needs a barrier.
  __forceinline__ void clear(const Params& p) {
    static_assert(INGOT_THREADS == kMostSlots * 4 && INGOT_THREADS * 4 == sizeof(tile_of_expert_));
    reinterpret_cast<uint4*>(all[threadIdx.x / 4].columns)[threadIdx.x % 4] = {};
    reinterpret_cast<u32*>(tile_of_expert_)[threadIdx.x] = kNoTile * 0x01010101U;
    if (const u32 token = threadIdx.x; token < kMostTokens) {
      const gemv::Input& input = p.products[kShared].input;
      all[kSharedTile].columns[token] = {token < input.count ? input.offset + token * input.pitch : 0, 1};
      all[kSharedTile].slots[token] = token;
    }
    if (threadIdx.x == 0) all[0].expert = all[kSharedTile].expert = 0;
  }

  // A warp for each token calls this. With `reports`, it counts the bad data.
  __forceinline__ void fill(const Params& p, const LaunchState& launch, bool reports) {
    const u32 token = warp_index();
    const bool weighs = (p.ending == Ending::kOutput) != p.weights_on_input;
    const Slot own = choose(p, launch, token, weighs, reports);
    if (p.pool.tokens > 1) {
      slots_[token][lane_index()] = own;
    } else if (const u32 listed = list(p, 0, own, 0); lane_index() == 0) {
      count = listed;
    }
  }

  // For several tokens, one warp calls this after a barrier.
  __forceinline__ void merge(const Params& p) {
    u32 listed = 0;
#pragma unroll 1
    for (u32 token = 0; token < p.pool.tokens; ++token) {
      listed = list(p, token, slots_[token][lane_index()], listed);
      __syncwarp();
    }
    if (lane_index() == 0) count = listed;
  }

  Tile all[kMostSlots + 1];
  bool invalid[kMostTokens];
  u32 count;  // of the routed ones; all[0] is there even if it is 0

 private:
  static constexpr u8 kNoTile = 0xFF;

  struct alignas(8) Slot {
    float weight;
    u16 expert;
    bool served;
    bool may_share;  // its tile with other tokens
  };

  __forceinline__ Slot choose(const Params& p, const LaunchState& launch, u32 token, bool weighs,
                              bool reports) {
    static_assert(sizeof(Router) <= kRouterBytes);
    const moe_routing::DispatchParams& given = p.routing.dispatch;
    const bool exists = lane_index() < given.top_k;
    u64 id = ~u64{0};
    float weight = 1;
    if (p.routing.routes) {
      Router& router = *gemv::shared_at<Router>(p.pool.ring + token * kRouterBytes);
      const moe_routing::Choice choice = router.choose(p.routing.router, token, weighs);
      if (reports && !choice.valid && lane_index() == 0) count_invalid(launch, Cause::kRouterLogit);
      if (exists) id = choice.expert;
      if (weighs) weight = choice.weight;
    } else if (exists) {
      const u32 slot = token * given.top_k + lane_index();
      if (weighs) weight = p.weights[slot];
      id = moe_routing::id_of(given, slot);
    }
    const u32 expert = moe_routing::served_expert(given, id);
    if (reports) moe_routing::report_bad_ids(given, launch, expert == kInvalidRow);
    const bool any_invalid = ballot(expert == kInvalidRow) != 0;
    if (lane_index() == 0) invalid[token] = any_invalid;
    // A token that names an expert again needs another tile. The router names none twice.
    bool may_share = p.pool.tokens > 1;
    if (may_share && !p.routing.routes)
      may_share = (__match_any_sync(kAllLanes, expert) & earlier_lanes()) == 0;
    return {weight, static_cast<u16>(expert), expert < kInvalidRow, may_share && expert < kInvalidRow};
  }

  // Tokens that have an expert in common share its tile. Returns the new count.
  __forceinline__ u32 list(const Params& p, u32 token, Slot own, u32 before) {
    const gemv::Input& input = p.products[kRouted].input;
    u32 tile = own.may_share ? tile_of_expert_[own.expert] : kNoTile;
    const u32 fresh = ballot(own.served && tile == kNoTile);
    if (tile == kNoTile) tile = before + __popc(fresh & earlier_lanes());
    if (own.may_share) tile_of_expert_[own.expert] = tile;
    if (own.served) {
      const u32 slot = token * p.routing.dispatch.top_k + lane_index();
      const u32 row = p.ending == Ending::kOutput ? slot : token;
      all[tile].expert = own.expert;
      all[tile].columns[token] = {input.offset + row * input.pitch, own.weight};
      all[tile].slots[token] = slot;
    }
    return before + __popc(fresh);
  }

  Slot slots_[kMostTokens][32];
  u8 tile_of_expert_[moe_routing::kMostRouted];
};

}  // namespace ingot::kernels::moe_decode
