// How a scheduler warp cuts N into items of work, each for one cluster. `push` queues this block's part of an
// item, on the selected rows. A gated item's up columns lie n / 2 past its gate columns.
#pragma once

#include "kernels/common/warp.cuh"

namespace ingot::kernels::gemm {

// Each block has columns of its own. If gated, the cluster's first half has the gate.
template <u32 kTileN, u32 kClusterBlocks, bool kGated>
struct BlockColumns {
  static constexpr u32 kBlocks = kClusterBlocks;

  static __forceinline__ u32 count(const auto& p) { return ceil_div(p.n, kTileN * kBlocks); }

  static __forceinline__ void push(const auto& p, auto& writer, u32 item) {
    const u32 rank = blockIdx.x % kBlocks;
    if constexpr (kGated) {
      constexpr u32 kHalf = kBlocks / 2;
      writer.push((item * kHalf + rank % kHalf) * kTileN + rank / kHalf * (p.n / 2));
    } else {
      writer.push((item * kBlocks + rank) * kTileN);
    }
  }
};

// All blocks of a cluster get the same tiles, and divide their rows or their K. If gated, a tile of 256
// columns has both halves, and those of 128 come in turn.
//
// Params: tile_n, if the cluster's size is left to the launch.
template <u32 kTileN, u32 kClusterBlocks, bool kGated>
struct ClusterColumns {
  static constexpr u32 kBlocks = kClusterBlocks;

  static __forceinline__ u32 width(const auto& p) {
    if constexpr (kBlocks == kSizedAtLaunch && !kGated) return p.tile_n;
    return kTileN;
  }

  static __forceinline__ u32 count(const auto& p) { return ceil_div(p.n, kGated ? 256 : width(p)); }

  static __forceinline__ void push(const auto& p, auto& writer, u32 item) {
    writer.push(item * (kGated ? 128 : width(p)));
    if constexpr (kGated && kTileN == 128) writer.push(item * 128 + p.n / 2);
  }
};

}  // namespace ingot::kernels::gemm
