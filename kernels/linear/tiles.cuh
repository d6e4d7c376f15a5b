// A dense layer in tiles, for weights in any form. One warp loads, and each of eight takes 16 rows of one
// operand into registers, to multiply by up to WIDTH rows of the other. Those 16 are tokens, so that a lane
// needs only two of their scales, unless the weights must be decoded (swap-AB). Where there are fewer tiles
// than SMs, the blocks of a cluster split K, and add up through DSMEM in the order of their ranks.
//
// Parameters: FP8, FP16, WIDTH.
#include "kernels/gemm/slab_mma.cuh"
#include "kernels/linear/tile_output.cuh"

namespace ingot::kernels::linear {

static_assert(INGOT_THREADS == kConsumers + 32);

using Sums = float[WIDTH / 2];

// The factors of a lane's two tokens, for each slab in turn. The lanes of a quad hold those of four slabs,
// while the next four are in flight.
class SlabScales {
 public:
  __forceinline__ SlabScales(const TilesParams& p, u32 row, u32 column, u32 slab)
      : p_(p),
        upper_(p.token_scales + u64{min(row, p.out.m - 1)} * p.slabs),
        to_lower_((min(row + 8, p.out.m - 1) - min(row, p.out.m - 1)) * p.slabs),
        first_of_weights_(column / kScaleColumns * p.slabs) {
    if constexpr (FP8 != 0) load(slab);
  }

  // `done` slabs came before this one.
  __forceinline__ float2 of(u32 slab, u32 done) {
    if (done % 4 == 0) {
      own_ = {next_.x * next_of_weights_, next_.y * next_of_weights_};
      load(slab + 4);
    }
    const u32 lane = lane_index() / 4 * 4 + done % 4;
    return {from_lane(own_.x, lane), from_lane(own_.y, lane)};
  }

 private:
  __forceinline__ void load(u32 first) {
    const u32 slab = min(first + lane_index() % 4, p_.slabs - 1);
    next_ = {upper_[slab], upper_[to_lower_ + slab]};
    if (p_.scaling == Scaling::kBlock) next_of_weights_ = p_.weight_scales[first_of_weights_ + slab];
  }

  const TilesParams& p_;
  const float* upper_;
  u32 to_lower_;
  u32 first_of_weights_;
  float2 own_ = {};
  float2 next_ = {};
  float next_of_weights_ = 1;
};

class Consumer {
 public:
  __forceinline__ Consumer(const TilesParams& p, const Share& share, u32 warp, const LaunchState& launch)
      : p_(p), share_(share), stage_{p}, warp_(warp), launch_(launch) {}

  __forceinline__ void run(gemm::Origin origin) {
    if (!is_packed<FP8>(p_)) {
      run_saved(origin);
    } else if constexpr (FP8 == 0) {
      run_packed(origin);
    }
  }

 private:
  __forceinline__ void run_saved(gemm::Origin origin) {
    const gemm::Origin own = share_.part_of(warp_);
    SlabScales scales(p_, origin.down + own.down + lane_index() / 4, origin.across, share_.first_slab);
    const TileOutput<FP16, false> output(p_, share_, origin, warp_);
    // A warp past the tile's rows repeats another's, and its results are dropped.
    const u32 row = (own.down & (p_.tile_rows - 1)) + lane_index() % 16;
    Sums sums = {};
    for_each_slab(sums, [&]<u32 kCount>(float(&some)[kCount], u32 slab) INGOT_INLINED {
      const u32 weights = shared_address(stage_.weights()) + own.across * kSlabBytes;
      stage_.full().wait(stage_.parity);
      if (slab == share_.first_slab) stamp(p_.stamps, 2);
      const gemm::DecodedFragment tokens = tokens_of(row);
      if constexpr (FP8 == 0) {
        gemm::multiply_slab<false, FP16, 2 * kCount>(some, tokens, weights, output.live_width());
        stage_.empty().arrive();
      } else {
        const float2 scale = scales.of(slab, slab - share_.first_slab);
        float product[kCount];
        gemm::multiply_slab<true, false, 2 * kCount>(product, tokens, weights, output.live_width());
        stage_.empty().arrive();
#pragma unroll
        for (u32 i = 0; i < kCount; ++i) some[i] = fmaf(product[i], i % 4 < 2 ? scale.x : scale.y, some[i]);
      }
    });
    stamp(p_.stamps, 3);
    if (p_.release == 1 && launch_.release_early) release_next_kernel();
    output.finish(sums);
    stamp(p_.stamps, 6);
  }

  __forceinline__ void run_packed(gemm::Origin origin) {
    const TileOutput<FP16, true> output(p_, share_, origin, warp_);
    Sums sums = {};
    gemm::with_decoder<FP16>(p_.layout.format, p_.layout.group, [&](const auto& decode) INGOT_INLINED {
      for_each_slab(sums, [&]<u32 kCount>(float(&some)[kCount], u32 /*slab*/) INGOT_INLINED {
        stage_.full().wait(stage_.parity);
        gemm::multiply_slab<false, FP16, 2 * kCount>(
            some, decode(stage_.weights() + warp_ / 2 * p_.layout.chunk_bytes, warp_ % 2),
            shared_address(stage_.tokens()), output.live_width());
        stage_.empty().arrive();
      });
    });
    output.finish(sums);
  }

  __forceinline__ gemm::DecodedFragment tokens_of(u32 row) const {
    gemm::DecodedFragment fragment;
#pragma unroll
    for (u32 i = 0; i < 8; i += 2) {
      u32 four[4];
      load_fragments(shared_address(stage_.tokens()) + row * kSlabBytes + ((i + lane_index() / 16) ^ row % 8) * 16,
                     four);
      fragment.upper[i] = four[0];
      fragment.lower[i] = four[1];
      fragment.upper[i + 1] = four[2];
      fragment.lower[i + 1] = four[3];
    }
    return fragment;
  }

  // Runs `multiply(as many sums as the tile has, slab)`.
  __forceinline__ void for_each_slab(Sums& sums, auto multiply) {
    const auto loop = [&](auto& some) INGOT_INLINED {
#pragma unroll 1
      for (u32 slab = share_.first_slab; slab < share_.end_slab; ++slab, stage_.advance()) multiply(some, slab);
    };
    if (p_.width == 32) return loop(reinterpret_cast<float(&)[16]>(sums));
    if (WIDTH == 64 || p_.width == 64) return loop(reinterpret_cast<float(&)[32]>(sums));
    loop(sums);
  }

  const TilesParams& p_;
  const Share& share_;
  Stage stage_;
  u32 warp_;
  const LaunchState& launch_;
};

INGOT_KERNEL(const __grid_constant__ TilesParams p, const LaunchState launch) {
  const u32 warp = warp_index();
  stamp(p.stamps, 0);
  if (warp == 0) {
    Header& header = shared_memory<Header>();
    if (lane_index() < p.stages) {
      header.full[lane_index()].init(32);
      header.empty[lane_index()].init(kConsumers);
    }
    if (lane_index() == 0) header.inbox.init(1);
    fence_barrier_init();
  }
  __syncthreads();
  const Share share{p};
  if (warp * 32 == kConsumers) {
    Loader<FP8>{p, share}.run();
    __syncwarp();
    if (share.splits != 1) meet_cluster();
    return;
  }
  join_stream_order();
  if (p.release == 0 && launch.release_early) release_next_kernel();
  stamp(p.stamps, 1);
  Consumer consumer(p, share, warp, launch);
  share.for_each_tile([&](gemm::Origin origin) INGOT_INLINED { consumer.run(origin); });
}

}  // namespace ingot::kernels::linear
