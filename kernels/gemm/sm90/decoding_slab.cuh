// A slab of FP4 rows in shared memory, and a warpgroup's product of one with 16-bit tokens.
//
// Swap-AB: weights are decoded into registers as the MMA's M, and tokens are its N. So a weight is never in
// memory in 16 bits. The tokens must be in the order along K in which lanes decode the weights.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/ring.cuh"
#include "kernels/common/wgmma_rs.cuh"
#include "kernels/gemm/weights/fp4_decoder.cuh"

namespace ingot::kernels::gemm::sm90 {

// Two tiles with the 128-byte swizzle.
template <u32 kTokens>
using TokenSlab = uint4[2][kTokens][kSlab / 16];

template <class Decoder, u32 kRows>
struct Fp4Slab {
  uint4 codes[kRows][4];
  u32 scales[ceil_div(kRows, kPanelRows)][Decoder::kRuns][32][4];

  // Of an operand with that many `rows`. It arrives at `full` once.
  __forceinline__ void load(const TensorMap& values, const u8* all_scales, u32 rows, u32 k, u32 first_row,
                            u32 slab, Mbarrier& full) {
    const Fp4ScaleMap map{Fp4Layout::k128x4, k / Decoder::kBlock};
    const u32 first_column = slab * Decoder::kRuns * 4;
    const u32 bytes = min(Decoder::kRuns * 4, map.padded_columns() - first_column) * kPanelRows;
#pragma unroll
    for (u32 row = 0; row < kRows; row += kPanelRows) {
      if (row != 0 && first_row + row >= rows) break;
      bulk_load(scales[row / kPanelRows],
                all_scales + map.offset((first_row + row) & -kPanelRows, first_column), bytes, full);
    }
    full.arrive_expecting(sizeof(codes));
    tma_load(codes, values, {slab * kSlab / 2, first_row}, full);
  }
};

// A thread of a warpgroup that reads 32 * kLaneRows rows of slabs. Its own are 32 apart, since those have
// their scales side by side.
template <class Decoder, u32 kLaneRows>
class SlabReader {
 public:
  using Rows = typename Decoder::template Rows<kLaneRows>;

  // The first row is numbered among the codes, and among the scales.
  __forceinline__ SlabReader(u32 first_row, u32 scale_row, u32 k)
      : codes_((first_row * 4 + threadIdx.x % 128) * sizeof(uint4)),
        runs_((scale_row / kPanelRows * Decoder::kRuns + Decoder::run_of(threadIdx.x % 4)) * 512 +
              threadIdx.x % 128 / 4 * 16 + scale_row % kPanelRows / 32 * 4),
        panel_(scale_row / kPanelRows * 512 + lane_index() * 16),
        last_slab_((k - 1) / kSlab),
        last_live_(Decoder::live_codes(static_cast<i32>(k - last_slab_ * kSlab - threadIdx.x % 4 * 32))) {
    // The shuffles keep the assembler from working these out again for each slab.
    codes_ = from_lane(codes_, lane_index());
    runs_ = from_lane(runs_, lane_index());
    last_live_ = from_lane(last_live_, lane_index());
  }

  // With kAlike, each warp judges all of the panel's scales, so that all four take one path, as wgmma needs.
  template <bool kAlike>
  __forceinline__ Rows read(const auto& from, u32 slab) const {
    struct alignas(4 * kLaneRows) Runs {
      u32 of[kLaneRows];
    };
    const Runs runs = at<Runs>(from.scales, runs_);
    const auto own = [&](u32 i) { return runs.of[i % kLaneRows]; };
    Rows rows{.live = slab == last_slab_ ? last_live_ : Decoder::live_codes(32),
              .folded = Decoder::fold(kAlike ? at<uint4>(from.scales, panel_)
                                             : uint4{own(0), own(1), own(2), own(3)})};
#pragma unroll
    for (u32 row = 0; row < kLaneRows; ++row) {
      rows.values[row] = at<uint4>(from.codes[row * 32], codes_);
      rows.runs[row] = runs.of[row];
    }
    return rows;
  }

 private:
  template <class T>
  static __forceinline__ T at(const void* start, u32 bytes) {
    return *reinterpret_cast<const T*>(static_cast<const u8*>(start) + bytes);
  }

  u32 codes_;
  u32 runs_;
  u32 panel_;
  u32 last_slab_;
  u32 last_live_;
};

// Adds the products of some slabs, which come as the `weights` of a ring's stages, and frees those. Two of a
// lane's rows make an MMA, and a batch of MMAs runs while the next is decoded. `tokens_of(stage)` is the
// offset of the stage's tokens from `tokens`.
template <class Decoder, u32 kLaneRows, u32 kSums, class Stages>
__forceinline__ void multiply_slabs(float (&sums)[kLaneRows / 2][kSums],
                                    const SlabReader<Decoder, kLaneRows>& reader, Cursor<Stages>& stage,
                                    u32 first_slab, u32 end_slab, const WgmmaTile& tokens, auto tokens_of) {
  constexpr u32 kMmas = kLaneRows * 4;
  constexpr u32 kBatch = 4;
  Cursor<Stages> previous = stage;
#pragma unroll 1
  for (u32 slab = first_slab; slab < end_slab; ++slab, stage.advance()) {
    stage.wait_full();
    const auto coded = reader.template read<true>(stage->weights, slab);
    const u32 offset = tokens_of(stage);
    coded.decode_for([&](auto decode) INGOT_INLINED {
#pragma unroll
      for (u32 first = 0; first < kMmas; first += kBatch) {
        // Each MMA takes half a word of each of two rows.
        const auto step_of = [&](u32 i) { return (first + i) / (kLaneRows / 2); };
        const auto row_of = [&](u32 i) { return (first + i) % (kLaneRows / 2) * 2; };
        Pairs rows[kBatch][2];
#pragma unroll
        for (u32 i = 0; i < kBatch * 2; ++i) {
          rows[i / 2][i % 2] = decode(row_of(i / 2) + i % 2, step_of(i / 2) / 2);
        }
        wgmma_begin();
#pragma unroll
        for (u32 i = 0; i < kBatch; ++i) {
          const u32 step = step_of(i);
          wgmma_16<Decoder::kIsFp16>(
              sums[row_of(i) / 2], rows[i][0].of + step % 2 * 2, rows[i][1].of + step % 2 * 2,
              tokens.descriptor(offset + step / 4 * (sizeof(TokenSlab<kSums * 2>) / 32) + step % 4 * 2));
        }
        wgmma_commit();
        wgmma_wait_until<1>();
        if (first == 0 && slab != first_slab) previous.slot().empty.arrive();
      }
    });
    previous.offset = stage.offset;
  }
  wgmma_wait_until<0>();
  previous.slot().empty.arrive();
}

}  // namespace ingot::kernels::gemm::sm90
