// A tile's sums go through shared memory, where those of a split K are added up, and leave in whole lines.
#pragma once

#include "kernels/linear/loader.cuh"
#include "kernels/linear/output.cuh"

namespace ingot::kernels::linear {

// Every consumer thread takes four columns of some rows. The blocks of a cluster take the rows in turn.
template <bool kFp8, bool kFp16>
class TileOutput {
 public:
  __forceinline__ TileOutput(const TilesParams& p, const Share& share, gemm::Origin origin)
      : p_(p),
        share_(share),
        first_row_(origin.down),
        column_(origin.across + threadIdx.x * 4 % p.tile_columns) {
    if (column_ >= p.out.n) return;
    if (is_packed<kFp8>(p)) {
      const float4* const trailer =
          reinterpret_cast<const float4*>(share.panel_at(column_) + p.layout.chunks * p.layout.chunk_bytes) +
          column_ % gemm::kPackedRows / 4;
      factors_ = trailer[0];
      if (p.layout.biased()) biases_ = trailer[gemm::kPackedRows / 4];
      return;
    }
    if (p.out.bias != nullptr) {
      const float2 low = biases_at<kFp16>(p.out, column_);
      const float2 high = biases_at<kFp16>(p.out, column_ + 2);
      biases_ = {low.x, low.y, high.x, high.y};
    }
    if (!kFp8 || p.scaling == Scaling::kBlock) return;
    const auto scale = [&](u32 i) {
      return p.weight_scales[p.scaling == Scaling::kChannel ? column_ + i : 0];
    };
    factors_ = {scale(0), scale(1), scale(2), scale(3)};
  }

  // `put(place)` writes this thread's sums, where place(row, column) is that of a pair in the tile.
  __forceinline__ void finish(auto put) const {
    sync_threads(1, kConsumers);  // the sums may take the place of the stages, or of the last tile's
    put([&](u32 row, u32 column) { return reinterpret_cast<float2*>(sum_at(row, column)); });
    share_.splits == 1 ? sync_threads(1, kConsumers) : sync_cluster_shared();

    const u32 rows = min(p_.tile_rows, p_.out.m - first_row_);
    const u32 column_bits = __ffs(p_.tile_columns) - 1;
    const u32 step = (kConsumers * 4 >> column_bits) * share_.splits;
#pragma unroll 1
    for (u32 row = (threadIdx.x * 4 >> column_bits) * share_.splits + share_.rank; row < rows;
         row += kAtOnce * step)
      store_rows(row, step, rows);
    if (share_.splits != 1) meet_cluster();  // a block's shared memory must outlast the others' reads
  }

 private:
  static constexpr u32 kAtOnce = 4;

  __forceinline__ float* sum_at(u32 row, u32 column) const {
    return reinterpret_cast<float*>(first_stage() + p_.sums_offset) + row * (p_.tile_columns + kSumsPadding) +
           column;
  }

  __forceinline__ void store_rows(u32 first, u32 step, u32 end) const {
    float4 sums[kAtOnce] = {};
#pragma unroll 2
    for (u32 rank = 0; rank < share_.splits; ++rank) {
      const float* from = sum_at(first, column_ & (p_.tile_columns - 1));
      if (rank != share_.rank) from = twin_in_block(rank, from);
#pragma unroll
      for (u32 i = 0; i < kAtOnce; ++i) {
        const float4 part =
            first + i * step < end
                ? *reinterpret_cast<const float4*>(from + i * step * (p_.tile_columns + kSumsPadding))
                : float4{};
        sums[i] = {sums[i].x + part.x, sums[i].y + part.y, sums[i].z + part.z, sums[i].w + part.w};
      }
    }
    const auto for_each_row = [&](auto store) INGOT_INLINED {
#pragma unroll
      for (u32 i = 0; i < kAtOnce; ++i) {
        if (first + i * step >= end) break;
        store(first_row_ + first + i * step,
              float2{fmaf(sums[i].x, factors_.x, biases_.x), fmaf(sums[i].y, factors_.y, biases_.y)},
              float2{fmaf(sums[i].z, factors_.z, biases_.z), fmaf(sums[i].w, factors_.w, biases_.w)});
      }
    };
    if (p_.in_fours && column_ + 4 <= p_.out.n) {
      return for_each_row([&](u32 row, float2 low, float2 high) {
        reinterpret_cast<uint2*>(p_.out.rows + row * p_.out.row_bytes)[column_ / 4] = {
            pack_pair(kFp16, low.x, low.y), pack_pair(kFp16, high.x, high.y)};
      });
    }
    for_each_row([&](u32 row, float2 low, float2 high) {
      store_pair<kFp16>(p_.out, row, column_, low);
      store_pair<kFp16>(p_.out, row, column_ + 2, high);
    });
  }

  const TilesParams& p_;
  const Share& share_;
  u32 first_row_;
  u32 column_;
  float4 factors_ = {1, 1, 1, 1};
  float4 biases_ = {};
};

}  // namespace ingot::kernels::linear
