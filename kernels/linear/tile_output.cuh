// What becomes of a warp's sums in a tile: those of a split K are added up, and all are scaled and stored.
#pragma once

#include "kernels/linear/loader.cuh"
#include "kernels/linear/output.cuh"

namespace ingot::kernels::linear {

// A group is four sums, two of a lane's upper row in the MMA and two of its lower one.
template <bool kFp16, bool kPacked>
class TileOutput {
 public:
  // It starts to load each column's factor and bias, which the mainloop then hides.
  __forceinline__ TileOutput(const TilesParams& p, const Share& share, gemm::Origin origin, u32 warp)
      : p_(p), share_(share), terms_(shared_memory<Header>().terms[warp]) {
    const u32 lane = lane_index();
    const u32 rows = min(p.tile_rows, p.out.m - origin.down);
    __syncwarp();
    if constexpr (kPacked) {
      // A lane's two rows of weights are neighbours.
      const u32 in_panel = lane / 4 * 4 + warp % 2 * 2;
      row_ = origin.down + lane % 4 * 2;
      column_ = origin.across + warp / 2 * gemm::kPackedRows + in_panel;
      groups_ = ceil_div(rows, 8U);
      const auto* const trailer =
          reinterpret_cast<const float2*>(share.panel_at(column_) + p.layout.chunks * p.layout.chunk_bytes);
      own_ = {trailer[in_panel / 2], p.layout.biased() ? trailer[(gemm::kPackedRows + in_panel) / 2] : float2{}};
    } else {
      const gemm::Origin own = share.part_of(warp);
      row_ = origin.down + own.down + lane / 4;
      column_ = origin.across + own.across + lane % 4 * 2;
      groups_ = p.width / 8;
      live_ = own.down < rows;
      live_warps_ = ceil_div(rows, 16U) * p.tile_columns / p.width;
#pragma unroll 1
      for (u32 pair = lane; pair < p.width / 2; pair += 32)
        terms_[pair] = terms_of(origin.across + own.across + pair * 2);
      __syncwarp();
    }
  }

  // How many rows of the MMA's second operand matter to this warp.
  __forceinline__ u32 live_width() const { return live_ ? groups_ * 8 : 0; }

  // Code that runs once is bound by its fetch, so the usual store has a short copy of its own.
  template <u32 kCount>
  __forceinline__ void finish(const float (&sums)[kCount]) const {
    const auto for_each_group = [&](auto take) INGOT_INLINED {
#pragma unroll
      for (u64 i = 0; i < kCount / 4; ++i) {
        if (i == groups_) break;
        take(i, float4{sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]});
      }
    };
    if (share_.splits != 1) return add_up(for_each_group);
    if (!live_) return;
    if (p_.out.in_pairs) return for_each_group([&](u32 group, float4 four) { store<true>(group, four); });
    for_each_group([&](u32 group, float4 four) { store<false>(group, four); });
  }

 private:
  __forceinline__ PairTerms terms_of(u32 column) const {
    PairTerms terms{{1, 1}, biases_at<kFp16>(p_.out, column)};
    if (p_.scaling == Scaling::kBlock || column >= p_.out.n) return terms;
    const u32 step = p_.scaling == Scaling::kChannel ? 1 : 0;
    terms.factors = {p_.weight_scales[u64{column} * step], p_.weight_scales[u64{column + 1} * step]};
    return terms;
  }

  template <bool kInPairs>
  __forceinline__ void store(u32 group, float4 sums) const {
    const PairTerms terms = kPacked ? own_ : terms_[group * 4 + lane_index() % 4];
    const auto pair = [&](u32 row, u32 column, float low, float high) {
      store_pair<kFp16, kInPairs>(
          p_.out, row, column,
          {fmaf(low, terms.factors.x, terms.biases.x), fmaf(high, terms.factors.y, terms.biases.y)});
    };
    if constexpr (kPacked) {
      pair(row_ + group * 8, column_, sums.x, sums.z);
      pair(row_ + group * 8 + 1, column_, sums.y, sums.w);
    } else {
      pair(row_, column_ + group * 8, sums.x, sums.y);
      pair(row_ + 8, column_ + group * 8, sums.z, sums.w);
    }
  }

  // The blocks take the groups in turn. Each gets all ranks' sums for its own, where its stages were.
  __forceinline__ void add_up(auto for_each_group) const {
    const u32 splits = share_.splits;
    uint4* const inbox = reinterpret_cast<uint4*>(first_stage()) + threadIdx.x;
    Mbarrier& arrived = shared_memory<Header>().inbox;
    if (threadIdx.x == 0)
      arrived.arrive_expecting((groups_ + splits - 1 - share_.rank) / splits * splits * live_warps_ * 32 * 16);
    meet_cluster();
    stamp(p_.stamps, 4);
    if (!live_) return;
    // As this depends on the tile, the compiler holds no addresses through the mainloop.
    const u32 owners = min(splits, groups_);
    u32 owner = 0;
    for_each_group([&](u32 group, float4 sums) INGOT_INLINED {
      send_to_block(owner, inbox + (group - owner + share_.rank) * kConsumers,
                    __builtin_bit_cast(uint4, sums), arrived);
      owner = owner + 1 == owners ? 0 : owner + 1;
    });
    arrived.wait(0);
    stamp(p_.stamps, 5);
#pragma unroll 1
    for (u32 first = 0; first + share_.rank < groups_; first += splits) {
      float4 sum = {};
#pragma unroll 2
      for (u32 i = first; i < first + splits; ++i) {
        const float4 each = __builtin_bit_cast(float4, inbox[u64{i} * kConsumers]);
        sum = {sum.x + each.x, sum.y + each.y, sum.z + each.z, sum.w + each.w};
      }
      store<false>(first + share_.rank, sum);
    }
  }

  const TilesParams& p_;
  const Share& share_;
  PairTerms* terms_;
  PairTerms own_ = {};  // if packed
  u32 row_;             // and column, of the lane's first sum
  u32 column_;
  u32 groups_;
  bool live_ = true;
  u32 live_warps_ = kConsumers / 32;
};

}  // namespace ingot::kernels::linear
