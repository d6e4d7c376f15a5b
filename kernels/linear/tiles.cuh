// A dense layer in tiles of up to TILE_M tokens by 128 columns, for weights in any form. Each of eight warps
// takes 16 rows of weights (swap-AB), and one more loads. Where there are fewer tiles than SMs, the blocks of
// a cluster split K, and add up through DSMEM in the order of their ranks.
//
// Parameters: FP8, FP16, TILE_M.
#include "kernels/gemm/slab_mma.cuh"
#include "kernels/linear/loader.cuh"
#include "kernels/linear/output.cuh"

namespace ingot::kernels::linear {

constexpr u32 kConsumers = kTileColumns / 16 * 32;
static_assert(INGOT_THREADS == kConsumers + 32);

// Each four are of eight tokens: two for a lane's upper row of weights, and the same two for its lower one.
using Sums = float[TILE_M / 2];

// A lane's two rows of weights are neighbours, so that it stores pairs. Unless they are packed, the last 16
// lanes have theirs the other way round, which keeps ldmatrix free of bank conflicts.
class Epilogue {
 public:
  __forceinline__ Epilogue(const TilesParams& p, const Share& share, gemm::Origin origin, u32 warp)
      : p_(p), first_row_(origin.down + lane_index() % 4 * 2) {
    if (!is_packed<FP8>(p)) {
      column_ = origin.across + warp * 16 + lane_index() / 4 * 2;
      biases_ = biases_at<FP16>(p.out, column_);
      if (FP8 == 0 || p.scaling == Scaling::kBlock || column_ >= p.out.n) return;
      const u32 step = p.scaling == Scaling::kChannel ? 1 : 0;
      factors_ = {p.weight_scales[u64{column_} * step], p.weight_scales[u64{column_ + 1} * step]};
      return;
    }
    const u32 in_panel = lane_index() / 4 * 4 + warp % 2 * 2;
    column_ = origin.across + warp / 2 * gemm::kPackedRows + in_panel;
    const float2* const trailer =
        reinterpret_cast<const float2*>(share.panel_at(column_) + p.layout.chunks * p.layout.chunk_bytes);
    factors_ = trailer[in_panel / 2];
    if (p.layout.biased()) biases_ = trailer[(gemm::kPackedRows + in_panel) / 2];
  }

  __forceinline__ void operator()(u32 group, float4 sums) const {
    if (!is_packed<FP8>(p_) && lane_index() >= 16) sums = {sums.z, sums.w, sums.x, sums.y};
    const auto store = [&](u32 row, float low, float high) {
      store_pair<FP16>(p_.out, row, column_,
                       {fmaf(low, factors_.x, biases_.x), fmaf(high, factors_.y, biases_.y)});
    };
    store(first_row_ + group * 8, sums.x, sums.z);
    store(first_row_ + group * 8 + 1, sums.y, sums.w);
  }

 private:
  const TilesParams& p_;
  u32 first_row_;
  u32 column_;
  float2 factors_ = {1, 1};
  float2 biases_ = {};
};

class Consumer {
 public:
  __forceinline__ Consumer(const TilesParams& p, const Share& share, u32 warp)
      : p_(p), share_(share), stage_{p}, warp_(warp) {}

  __forceinline__ void run(gemm::Origin origin) {
    // The mainloop hides the latency of its loads, but in FP8 has no registers to spare.
    const Epilogue early(p_, share_, origin, warp_);
    rows_ = min(p_.tile_rows, p_.out.m - origin.down);
    Sums sums = {};
    if (!is_packed<FP8>(p_)) {
      accumulate(sums, [&](const u8* weights) INGOT_INLINED { return saved_fragment(weights); });
    } else if constexpr (FP8 == 0) {
      gemm::with_decoder<FP16>(p_.layout.format, p_.layout.group, [&](const auto& decode) INGOT_INLINED {
        accumulate(sums, [&](const u8* weights) INGOT_INLINED {
          return decode(weights + warp_ / 2 * p_.layout.chunk_bytes, warp_ % 2);
        });
      });
    }
    const u32 groups = ceil_div(rows_, 8U);
    const auto for_each_group = [&](auto take) INGOT_INLINED {
#pragma unroll
      for (u64 i = 0; i < TILE_M / 8; ++i) {
        if (i == groups) break;
        take(i, float4{sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]});
      }
    };
    const Epilogue store = FP8 == 0 ? early : Epilogue(p_, share_, origin, warp_);
    share_.splits == 1 ? for_each_group(store) : add_up(groups, for_each_group, store);
  }

 private:
  __forceinline__ gemm::DecodedFragment saved_fragment(const u8* weights) const {
    const u32 lane = lane_index();
    const u32 row = warp_ * 16 + lane % 8 * 2 + (lane / 4 ^ lane / 8) % 2;
    gemm::DecodedFragment fragment;
#pragma unroll
    for (u32 i = 0; i < 8; i += 2) {
      u32 four[4];
      load_fragments(shared_address(weights) + row * kSlabBytes + ((i + lane / 16) ^ row % 8) * 16, four);
      fragment.upper[i] = four[0];
      fragment.lower[i] = four[1];
      fragment.upper[i + 1] = four[2];
      fragment.lower[i + 1] = four[3];
    }
    return fragment;
  }

  __forceinline__ void accumulate(Sums& sums, auto fragment_of) {
    if (p_.tile_rows == 32) return mainloop(reinterpret_cast<float(&)[16]>(sums), fragment_of);
    if (TILE_M == 64 || p_.tile_rows == 64)
      return mainloop(reinterpret_cast<float(&)[32]>(sums), fragment_of);
    mainloop(sums, fragment_of);
  }

  template <u32 kCount>
  __forceinline__ void mainloop(float (&sums)[kCount], auto fragment_of) {
#pragma unroll 1
    for (u32 left = share_.end_slab - share_.first_slab; left != 0; --left, stage_.advance()) {
      stage_.full().wait(stage_.parity);
      const u32 tokens = shared_address(stage_.tokens());
      if constexpr (FP8 == 0) {
        gemm::multiply_slab<false, FP16, 2 * kCount>(sums, fragment_of(stage_.weights()), tokens, rows_);
      } else {
        float product[kCount];
        gemm::multiply_slab<true, false, 2 * kCount>(product, fragment_of(stage_.weights()), tokens, rows_);
        const float of_weights = p_.scaling == Scaling::kBlock ? stage_.scales()[2 * kCount] : 1;
#pragma unroll
        for (u32 i = 0; i < kCount; i += 4) {
          const auto scales =
              __builtin_bit_cast(float2, reinterpret_cast<const u64*>(stage_.scales())[i + lane_index() % 4]);
#pragma unroll
          for (u32 j = i; j < i + 4; ++j)
            sums[j] = fmaf(product[j], (j % 2 == 0 ? scales.x : scales.y) * of_weights, sums[j]);
        }
      }
      stage_.empty().arrive();
    }
  }

  // The blocks take the groups in turn. Each gets all ranks' sums for its own, where its stages were.
  __forceinline__ void add_up(u32 groups, auto for_each_group, const Epilogue& store) const {
    const u32 splits = share_.splits;
    uint4* const inbox = reinterpret_cast<uint4*>(first_stage()) + threadIdx.x;
    Mbarrier& arrived = shared_memory<Barriers>().inbox;
    if (threadIdx.x == 0)
      arrived.arrive_expecting((groups + splits - 1 - share_.rank) / splits * splits * kConsumers * 16);
    meet_cluster();
    // As this depends on the tile, the compiler holds no addresses through the mainloop.
    const u32 owners = min(splits, groups);
    u32 owner = 0;
    for_each_group([&](u32 group, float4 sums) INGOT_INLINED {
      send_to_block(owner, inbox + (group - owner + share_.rank) * kConsumers,
                    __builtin_bit_cast(uint4, sums), arrived);
      owner = owner + 1 == owners ? 0 : owner + 1;
    });
    arrived.wait(0);
#pragma unroll 1
    for (u32 first = 0; first + share_.rank < groups; first += splits) {
      float4 sum = {};
#pragma unroll 2
      for (u32 i = first; i < first + splits; ++i) {
        const float4 each = __builtin_bit_cast(float4, inbox[u64{i} * kConsumers]);
        sum = {sum.x + each.x, sum.y + each.y, sum.z + each.z, sum.w + each.w};
      }
      store(first + share_.rank, sum);
    }
  }

  const TilesParams& p_;
  const Share& share_;
  Stage stage_;
  u32 warp_;
  u32 rows_ = 0;  // of the tile
};

INGOT_KERNEL(const __grid_constant__ TilesParams p, const LaunchState launch) {
  const u32 warp = warp_index();
  if (warp == 0 && elect_one()) {
    Barriers& barriers = shared_memory<Barriers>();
#pragma unroll 1
    for (u32 i = 0; i < p.stages; ++i) {
      barriers.full[i].init(32);
      barriers.empty[i].init(kConsumers);
    }
    barriers.inbox.init(1);
    fence_barrier_init();
  }
  __syncthreads();
  const Share share{p};
  if (warp * 32 == kConsumers) {
    Loader<FP8>{p, share}.run(launch);
    __syncwarp();
    if (share.splits != 1) meet_cluster();
    return;
  }
  join_stream_order(launch);
  Consumer consumer(p, share, warp);
  share.for_each_tile([&](gemm::Origin origin) INGOT_INLINED { consumer.run(origin); });
}

}  // namespace ingot::kernels::linear
