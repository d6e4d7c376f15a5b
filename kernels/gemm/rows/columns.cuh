// How a scheduler warp cuts N.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::gemm {

// Where a gated tile's gate columns meet their up columns, n / 2 further on.
enum class Pairing { kNone, kInTile, kInTurn, kAcrossCluster };

// How N is cut into items of work, each for one cluster of kClusterBlocks.
template <u32 kTileN, u32 kClusterBlocks, Pairing kPairing>
struct Columns {
  static constexpr u32 kBlocks = kClusterBlocks;

  static __forceinline__ u32 count(const auto& p) {
    return ceil_div(p.n, kTileN * kBlocks * (kPairing == Pairing::kInTurn ? 2 : 1));
  }

  // Queues this block's part of an item, on the selected rows.
  template <class Writer>
  static __forceinline__ void push(const auto& p, Writer& writer, u32 item) {
    const u32 rank = blockIdx.x % kBlocks;
    if constexpr (kPairing == Pairing::kInTile) {
      writer.push(item * kTileN / 2);
    } else if constexpr (kPairing == Pairing::kAcrossCluster) {
      constexpr u32 kHalf = kBlocks / 2;
      writer.push((item * kHalf + rank % kHalf) * kTileN + rank / kHalf * (p.n / 2));
    } else {
      writer.push((item * kBlocks + rank) * kTileN);
      if constexpr (kPairing == Pairing::kInTurn) writer.push((item * kBlocks + rank) * kTileN + p.n / 2);
    }
  }
};

}  // namespace ingot::kernels::gemm
