// Stream-K for a dense GEMM: the tiles of the last wave are cut along K and spread over the SMs, and their
// sums meet in a workspace, in a fixed order.
//
// Params: sizes, sharing, partials, arrivals.
#pragma once

#include "kernels/gemm/rows/dense.cuh"

namespace ingot::kernels::gemm {

// Some or all of the slabs of one tile.
struct Item {
  u32 tile;
  u32 first_token;
  u32 first_row;
  u32 first_slab;
  u32 end_slab;
};

// The blocks of a cluster of kBlocks work on the same items, and Sharing counts them as one.
template <class C, u32 kBlocks = 1>
class StreamK {
 public:
  template <class Visit>
  static __forceinline__ void for_each_item(const auto& p, Visit visit) {
    const u32 token_tiles = ceil_div(p.sizes.m, C::kTileM);
    const u32 row_tiles = ceil_div(p.sizes.n, C::kTileN);
    const u32 slabs = ceil_div(p.sizes.k, kSlab);
    u32 next_whole = blockIdx.x / kBlocks;
    u32 next_shared = p.sharing.first_slab_of(blockIdx.x / kBlocks);
    const u32 end_shared = p.sharing.first_slab_of(blockIdx.x / kBlocks + 1);
#pragma unroll 1
    while (next_whole < p.sharing.whole_tiles || next_shared < end_shared) {
      Item item{.tile = next_whole, .end_slab = slabs};
      if (next_whole < p.sharing.whole_tiles) {
        next_whole += gridDim.x / kBlocks;
      } else {
        item.tile = p.sharing.whole_tiles + next_shared / slabs;
        item.first_slab = next_shared % slabs;
        item.end_slab = min(slabs, item.first_slab + end_shared - next_shared);
        next_shared += item.end_slab - item.first_slab;
      }
      const Origin origin = rasterize<C::kTileM, C::kTileN>(item.tile, token_tiles, row_tiles);
      item.first_token = origin.down;
      item.first_row = origin.across;
      visit(item);
    }
  }

  // True in the block that finishes a shared tile last, which then has the whole sums, added in the order of
  // the blocks. None waits. A whole consumer warpgroup calls this.
  template <class Group, class Sums>
  static __forceinline__ bool add_shares(const Group& group, Sums& sums, const Item& item, u32 slabs) {
    const auto& p = group.p;
    constexpr u32 kQuads = sizeof(Sums) / sizeof(float4);
    const u32 tile = item.tile - p.sharing.whole_tiles;
    const u32 first = p.sharing.block_of(tile * slabs);
    const u32 last = p.sharing.block_of((tile + 1) * slabs - 1);
    const auto partial = [&](u32 block) {
      return reinterpret_cast<float4*>(p.partials) +
             (((block + tile) * Group::kConsumerGroups + group.index) * kQuads * 128 + group.thread);
    };
    const auto quad = [&](u32 i) { return sums[i / (C::kTileM / 8)] + i % (C::kTileM / 8) * 4; };
    // The second of two began its run with this tile, and the first ends with it: so that one is mostly last.
    const bool late = blockIdx.x + 1 == last && blockIdx.x == first &&
                      p.sharing.first_slab_of(last + 1) > (tile + 1) * slabs;
    if (!late || count_arrivals(group, tile, 0) == 0) {
#pragma unroll
      for (u32 i = 0; i < kQuads; ++i)
        __stcg(partial(blockIdx.x) + i * 128, float4{quad(i)[0], quad(i)[1], quad(i)[2], quad(i)[3]});
      if (count_arrivals(group, tile, 1) != last - first) return false;
    }
    // The first two terms commute, so either can stay in registers.
    const bool kept = blockIdx.x <= first + 1;
#pragma unroll
    for (u32 i = 0; i < kQuads * 4; ++i) quad(i / 4)[i % 4] = kept ? quad(i / 4)[i % 4] : -0.0F;
#pragma unroll 1
    for (u32 block = first; block <= last; ++block) {
      if (kept && block == blockIdx.x) continue;
#pragma unroll
      for (u32 i = 0; i < kQuads; ++i) {
        const float4 part = __ldcg(partial(block) + i * 128);
        quad(i)[0] += part.x;
        quad(i)[1] += part.y;
        quad(i)[2] += part.z;
        quad(i)[3] += part.w;
      }
    }
    return true;
  }

 private:
  // How many blocks had left their sums of a shared tile before this one adds `more` to the count.
  template <class Group>
  static __forceinline__ u32 count_arrivals(const Group& group, u32 tile, u32 more) {
    group.sync();
    if (group.thread == 0) {
      asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;"
                   : "=r"(group.mailbox())
                   : "l"(group.p.arrivals + tile * Group::kConsumerGroups + group.index), "r"(more)
                   : "memory");
    }
    group.sync();
    return group.mailbox();
  }
};

}  // namespace ingot::kernels::gemm
