// A consumer warp of the experts' kernel, which decodes and multiplies its panel of each item.
//
// Each value that it reads from a stage is used before it releases the stage, so that needs no proxy fence.
#pragma once

#include "kernels/moe_experts/epilogue.cuh"
#include "kernels/moe_experts/pipeline.cuh"

namespace ingot::kernels::moe_experts {

template <bool kFp16, bool kQuantized, class Mma, u32 kWarps>
class Consumer {
 public:
  static constexpr u32 kTileM = Mma::kRows;
  static constexpr bool kSplits = Mma::kTeamWarps == 1;
  // Each warp's sums for eight tokens.
  using Partials = float4[kSplits ? kWarps : 1][2][kSplits ? 32 : 1];

  __forceinline__ Consumer(const ExpertsParams& p, StageCursor stage, Partials& partials, u32 warp)
      : p_(p), stage_(stage), partials_(partials), warp_(warp) {}

  __forceinline__ void run(const Item<kTileM>& item, const Product& product) {
    const u32 rows = from_lane(item.rows, 0);
    Mma::with_rows(rows, [&](const auto& mma) INGOT_INLINED { run(item, product, rows, mma); });
    stage_.empty().arrive();
    stage_.advance();
  }

 private:
  template <class SizedMma>
  __forceinline__ void run(const Item<kTileM>& item, const Product& product, u32 rows, const SizedMma& mma) {
    constexpr u32 kRows = SizedMma::kRows;
    const u32 splits = kSplits ? product.splits : 1;
    const u32 panel = warp_ >> (__ffs(splits) - 1);
    const u32 split = warp_ & (splits - 1);
    const u32 panels = min(product.tile_panels, product.layout.panels - from_lane(item.first_panel, 0));
    // The warps of a team multiply together, also those that have no panel.
    const bool multiplies = panel / Mma::kTeamWarps * Mma::kTeamWarps < panels;
    const u32 first = split * product.warp_chunks;
    const u32 offset = stage_.panel_offset(product, panel);
    gemm::PanelSums<SizedMma::kRows> sums = {};  // NVRTC 12.8 crashes on the local constant here
    u32 last_chunks = 0;
    const auto in_stages = [&](auto take) INGOT_INLINED {
      last_chunks = multiply(product, offset, first, multiplies ? first + product.warp_chunks : 0, take);
    };
    if constexpr (kQuantized) {
      in_stages([&](const u8* weights, u32 tokens, i32 chunks)
                    INGOT_INLINED { mma(sums, product.layout, weights, tokens, chunks); });
    } else {
      const u32 chunk_bytes = product.layout.chunk_bytes;
      gemm::with_decoder<kFp16>(
          product.layout.format, product.layout.group, [&](const auto& decoder) INGOT_INLINED {
            in_stages([&](const u8* weights, u32 tokens, i32 chunks) INGOT_INLINED {
#pragma unroll 1
              for (; chunks > 0; --chunks, weights += chunk_bytes, tokens += stage_.slab_bytes())
                mma(sums, decoder, weights, tokens);
            });
          });
    }
    if constexpr (kSplits) {
      if (splits > 1) add_up(sums, splits, rows);
    }
    if (panel >= panels || split != 0) return;
    const PanelOutput<ListedSlots> to{product,
                                      product.out,
                                      product.out_stride,
                                      stage_.tokens() + offset + last_chunks * product.layout.chunk_bytes,
                                      item.first_panel + panel,
                                      {item.slots, rows}};
    if constexpr (kQuantized) weigh_inputs<kRows>(sums, [&](u32 i) { return of_token(item.scales, i); });
    if (product.slot_weights != nullptr)
      weigh_inputs<kRows>(sums, [&](u32 i) {
        return to.rows.is_live(i) ? __ldcg(product.slot_weights + to.rows.slot(i)) : 0;
      });
    store_panel<kFp16, kRows, kSplits ? 8 : kRows>(sums, to, p_.gating);
  }

  // Takes each stage's chunks from `first` to `end`. Stays at the last stage, which holds the trailers, and
  // gives the number of its chunks.
  __forceinline__ u32 multiply(const Product& product, u32 panel_offset, u32 first, u32 end, auto take) {
    const u32 stage_chunks = product.stage_chunks();
#pragma unroll 1
    for (u32 left = product.layout.chunks;; left -= stage_chunks, stage_.advance()) {
      const u8* weights = stage_.tokens() + panel_offset + first * product.layout.chunk_bytes;
      const u32 tokens = shared_address(stage_.tokens()) + first * stage_.slab_bytes();
      stage_.full().wait(stage_.parity);
      take(weights, tokens, static_cast<i32>(min(end, left) - first));
      if (left <= stage_chunks) return left;
      stage_.empty().arrive();
    }
  }

  // Split-K: a panel's first warp adds the others' sums to its own, in their order.
  __forceinline__ void add_up(gemm::PanelSums<kTileM>& sums, u32 splits, u32 rows) {
#pragma unroll
    for (u32 first = 0; first < kTileM; first += 8) {
      if (first != 0 && first >= rows) break;
      sync_threads(1, kWarps * 32);
      put_sums(sums, partials_[warp_], lane_index(), first);
      sync_threads(1, kWarps * 32);
      if ((warp_ & (splits - 1)) != 0) continue;
#pragma unroll 3
      for (u32 other = warp_ + 1; other < warp_ + splits; ++other)
        add_sums(sums, partials_[other], lane_index(), first);
    }
  }

  const ExpertsParams& p_;
  StageCursor stage_;
  Partials& partials_;
  u32 warp_;
};

}  // namespace ingot::kernels::moe_experts
