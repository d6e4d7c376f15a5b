// A dense layer in tiles, for weights in any form. Two warps load, and each of eight multiplies 16 rows of
// one operand by up to WIDTH rows of the other. Those 16 are tokens, so that a lane
// needs only two of their scales, unless the weights must be decoded (swap-AB). Where there are fewer tiles
// than SMs, the blocks of a cluster split K, and add up through DSMEM in the order of their ranks.
//
// Parameters: FP8, FP16, WIDTH.
#include "kernels/gemm/slab_mma.cuh"
#include "kernels/linear/tile_output.cuh"

namespace ingot::kernels::linear {

static_assert(INGOT_THREADS == kConsumers + 64);

using Sums = float[WIDTH / 2];

// The factors of a lane's two tokens, for each slab in turn. The lanes of a quad hold those of eight slabs,
// while the next eight are in flight.
class SlabScales {
 public:
  __forceinline__ SlabScales(const TilesParams& p, u32 row, u32 column, u32 slab)
      : p_(p),
        upper_(p.token_scales + u64{min(row, p.out.m - 1)} * p.slabs),
        to_lower_((min(row + 8, p.out.m - 1) - min(row, p.out.m - 1)) * p.slabs),
        first_of_weights_(column / kScaleColumns * p.slabs),
        first_slab_(slab + lane_index() % 4) {
    load(0);
  }

  __forceinline__ float2 after(u32 done) {
    if (done % 8 == 0) {
#pragma unroll
      for (u32 i = 0; i < 2; ++i)
        own_[i] = {next_[i].x * next_of_weights_[i], next_[i].y * next_of_weights_[i]};
      load(done + 8);
    }
    const float2 own = done % 8 < 4 ? own_[0] : own_[1];
    return {__shfl_sync(kAllLanes, own.x, done, 4), __shfl_sync(kAllLanes, own.y, done, 4)};
  }

 private:
  __forceinline__ void load(u32 done) {
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const u32 slab = min(first_slab_ + done + 4 * i, p_.slabs - 1);
      next_[i] = {upper_[slab], upper_[to_lower_ + slab]};
      if (p_.scaling == Scaling::kBlock) next_of_weights_[i] = p_.weight_scales[first_of_weights_ + slab];
    }
  }

  const TilesParams& p_;
  const float* upper_;
  u32 to_lower_;
  u32 first_of_weights_;
  u32 first_slab_;  // of this lane
  float2 own_[2] = {};
  float2 next_[2] = {};
  float next_of_weights_[2] = {1, 1};
};

class Consumer {
 public:
  __forceinline__ Consumer(const TilesParams& p, const Share& share, u32 warp)
      : p_(p), share_(share), stage_{p}, warp_(warp) {}

  __forceinline__ void run(gemm::Origin origin) {
    // The mainloop hides the latency of its loads, if it has the registers to spare.
    constexpr bool kEarly = FP8 == 0 || WIDTH == 64;
    const Output early(p_, share_, origin);
    const u32 rows = min(p_.tile_rows, p_.out.m - origin.down);
    const bool packed = is_packed<FP8>(p_);
    const gemm::Origin own = share_.part_of(warp_);
    // The rows of the MMA's second operand that matter to this warp.
    const u32 live = packed ? rows : own.down < rows ? p_.width : 0;
    Sums sums = {};
    if (!packed) {
      multiply_saved(sums, origin, own, live);
    } else if constexpr (FP8 == 0) {
      multiply_packed(sums, live);
    }
    (kEarly ? early : Output(p_, share_, origin)).finish([&](auto place) INGOT_INLINED {
      const u32 quad = lane_index() / 4;
      const u32 pair = lane_index() % 4 * 2;
      // A lane's two rows of packed weights are neighbours.
      float2* const first = packed ? place(pair, warp_ / 2 * gemm::kPackedRows + quad * 4 + warp_ % 2 * 2)
                                   : place(own.down + quad, own.across + pair);
      const auto row = static_cast<u32>(place(1, 0) - place(0, 0));
#pragma unroll
      for (u32 i = 0; i < WIDTH / 2; i += 4) {
        if ((packed || i % 16 == 0) && i * 2 >= live) break;
        float2* const upper = first + (packed ? i * 2 * row : i);
        upper[0] = {sums[i], packed ? sums[i + 2] : sums[i + 1]};
        upper[packed ? row : 8 * row] = {packed ? sums[i + 1] : sums[i + 2], sums[i + 3]};
      }
    });
  }

 private:
  using Output = TileOutput<FP8, FP16>;

  __forceinline__ void multiply_saved(Sums& sums, gemm::Origin origin, gemm::Origin own, u32 live) {
    // A tile may have fewer rows than the MMA. Weights then stand for the rest, whose results are dropped.
    const u32 to_tokens = own.down / kWgmmaM * kWgmmaM * kSlabBytes;
    const u32 to_weights = (p_.tile_rows + own.across) * kSlabBytes;
    if constexpr (FP8 == 0) {
      for_each_slab(sums, [&]<u32 kCount>(float(&some)[kCount]) INGOT_INLINED {
        gemm::multiply_slab<false, FP16, 2 * kCount>(some, gemm::fragment_in(stage_.address() + to_tokens),
                                                     stage_.address() + to_weights, live);
      });
    } else {
      SlabScales scales(p_, origin.down + own.down + lane_index() / 4, origin.across, share_.first_slab);
      with_width(sums,
                 [&](auto& some) INGOT_INLINED { promote_slabs(some, scales, to_tokens, to_weights, live); });
    }
  }

  // Narrow wgmmas are bound by their latency, so two slabs' run together. If the last slab has no partner, it
  // runs twice and counts once.
  template <u32 kCount>
  __forceinline__ void promote_slabs(float (&sums)[kCount], SlabScales& scales, u32 to_tokens, u32 to_weights,
                                     u32 live) {
    constexpr u32 kTogether = gemm::kHasWgmma && kCount < 64 ? 2 : 1;
#pragma unroll 1
    for (u32 done = 0; done < slabs(); done += kTogether) {
      const bool paired = kTogether == 2 && done + 1 < slabs();
      const Stage first = stage_;
      first.wait_full();
      if (paired) {
        stage_.advance();
        stage_.wait_full();
      }
      float products[kTogether][kCount];
      float2 factors[kTogether];
      const u32 addresses[] = {first.address(), stage_.address()};
      gemm::multiply_e4m3_slabs(products, addresses, to_tokens, to_weights, live, [&] {
        factors[0] = scales.after(done);
        if constexpr (kTogether == 2) factors[1] = paired ? scales.after(done + 1) : float2{};
      });
      first.empty().arrive();
      if (paired) stage_.empty().arrive();
      stage_.advance();
#pragma unroll
      for (u32 slab = 0; slab < kTogether; ++slab) {
#pragma unroll
        for (u32 i = 0; i < kCount; ++i)
          sums[i] = fmaf(products[slab][i], i % 4 < 2 ? factors[slab].x : factors[slab].y, sums[i]);
      }
    }
  }

  __forceinline__ void multiply_packed(Sums& sums, u32 rows) {
    gemm::with_decoder<FP16>(p_.layout.format, p_.layout.group, [&](const auto& decode) INGOT_INLINED {
      for_each_slab(sums, [&]<u32 kCount>(float(&some)[kCount]) INGOT_INLINED {
        gemm::multiply_slab<false, FP16, 2 * kCount>(
            some, decode(stage_.weights() + warp_ / 2 * p_.layout.chunk_bytes, warp_ % 2), stage_.address(),
            rows);
      });
    });
  }

  // Runs `multiply(sums)` on each full stage.
  __forceinline__ void for_each_slab(Sums& sums, auto multiply) {
    with_width(sums, [&](auto& some) INGOT_INLINED {
#pragma unroll 1
      for (u32 done = 0; done < slabs(); ++done, stage_.advance()) {
        stage_.wait_full();
        multiply(some);
        stage_.empty().arrive();
      }
    });
  }

  // Runs `body` on as many of the sums as the tile has.
  __forceinline__ void with_width(Sums& sums, auto body) const {
    if (p_.width == 32) return body(reinterpret_cast<float(&)[16]>(sums));
    if (WIDTH == 64 || p_.width == 64) return body(reinterpret_cast<float(&)[32]>(sums));
    body(sums);
  }

  __forceinline__ u32 slabs() const { return share_.end_slab - share_.first_slab; }

  const TilesParams& p_;
  const Share& share_;
  Stage stage_;
  u32 warp_;
};

INGOT_KERNEL(const __grid_constant__ TilesParams p, const LaunchState launch) {
  const u32 warp = warp_index();
  if (warp == 0) {
    Barriers& barriers = shared_memory<Barriers>();
    if (lane_index() < p.stages) {
      barriers.tokens[lane_index()].init(32);
      barriers.weights[lane_index()].init(32);
      barriers.empty[lane_index()].init(kConsumers);
    }
    fence_barrier_init();
  }
  __syncthreads();
  const Share share{p};
  if (warp * 32 >= kConsumers) {
    warp * 32 == kConsumers ? load_weights<FP8>(p, share) : load_tokens(p, share);
    __syncwarp();
    if (share.splits == 1) return;
    meet_cluster();  // as the consumers do, twice
    return meet_cluster();
  }
  join_stream_order(launch);
  Consumer consumer(p, share, warp);
  share.for_each_tile([&](gemm::Origin origin) INGOT_INLINED { consumer.run(origin); });
}

}  // namespace ingot::kernels::linear
