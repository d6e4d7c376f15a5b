// Rows of A by index, which Hopper's TMA cannot fetch: one warp copies them with cp.async, into the layout
// that TMA would give. Blocks that share their rows each copy a part, and pass it on through DSMEM.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/gemm/fp8_operands.h"
#include "kernels/gemm/tile_queue.cuh"

namespace ingot::kernels::gemm::sm90 {

// The rows that are copied between two branches, each of which waits for the copies before it to issue.
constexpr u32 kGatherStep = 16;

// This block's part of a tile's rows.
template <u32 kSharers>
struct RowShare {
  u32 count;
  u32 first = blockIdx.x % kSharers * count;

  __forceinline__ explicit RowShare(u32 rows) : count(ceil_div(rows, kGatherStep * kSharers) * kGatherStep) {}
};

// A whole warp calls each function. A team of eight lanes copies a row of a K block.
template <u32 kTileRows, u32 kSharers>
class RowGatherer {
 public:
  // Rows past the tile's last repeat it.
  __forceinline__ RowGatherer(const Gather& gather, const Tile& tile)
      : gather_(gather), share_(from_lane(tile.rows, 0)) {
#pragma unroll
    for (u32 i = 0; i < kOwnRows; ++i)
      sources_[i] = gather.rows[tile.first_row + min(share_.first + i * kTeams + team(), tile.rows - 1)];
  }

  // `tokens` is the tile's first row. What lies past the end of K arrives as zeros.
  __forceinline__ void copy(u8* tokens, u32 k) const {
    const u32 piece = lane_index() % 8;
    const bool within = k + piece * 16 < gather_.k;
    const u8* const from = gather_.a + (within ? k + piece * 16 : 0);
    const u32 to = shared_address(tokens) + (share_.first + team()) * kScaleBlock + (piece ^ team()) * 16;
#pragma unroll
    for (u32 i = 0; i < kOwnRows; ++i) {
      if (i != 0 && i * kTeams % kGatherStep == 0 && i * kTeams >= share_.count) break;
      copy_or_zero_async((to ^ i % 2 * kTeams * 16) + i * kTeams * kScaleBlock,
                         from + u64{sources_[i]} * gather_.k, within ? 16 : 0);
    }
  }

 private:
  static constexpr u32 kTeams = 4;
  static constexpr u32 kOwnRows = kTileRows / kSharers / kTeams;

  static __forceinline__ u32 team() { return lane_index() / 8; }

  const Gather& gather_;
  RowShare<kSharers> share_;
  u32 sources_[kOwnRows];
};

}  // namespace ingot::kernels::gemm::sm90
