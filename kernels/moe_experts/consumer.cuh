// A consumer warp of the experts' kernel: it decodes and multiplies its panel of each item, and stores the
// results straight from its registers.
#pragma once

#include "kernels/common/quantize.cuh"
#include "kernels/gemm/packed_mma.cuh"
#include "kernels/moe_experts/pipeline.cuh"

namespace ingot::kernels::moe_experts {

template <bool kFp16, class Mma, u32 kWarps>
class Consumer {
 public:
  static constexpr u32 kTileM = Mma::kTileM;
  static constexpr bool kSplits = Mma::kTeamWarps == 1;
  // Each warp's sums for eight tokens.
  using Partials = float4[kSplits ? kWarps : 1][2][kSplits ? 32 : 1];

  __forceinline__ Consumer(const ExpertsParams& p, StageCursor stage, Partials& partials, u32 warp)
      : p_(p), stage_(stage), partials_(partials), warp_(warp) {}

  __forceinline__ void run(const Item<kTileM>& item, const Product& product) {
    const u32 splits = kSplits ? product.splits : 1;
    const u32 panel = warp_ >> (__ffs(splits) - 1);
    const u32 split = warp_ & (splits - 1);
    const u32 rows = from_lane(item.rows, 0);
    const u32 panels = min(product.tile_panels, product.layout.panels - from_lane(item.first_panel, 0));
    // The warps of a team multiply together, also those that have no panel.
    const bool multiplies = panel / Mma::kTeamWarps * Mma::kTeamWarps < panels;
    gemm::PanelSums<kTileM> sums = {};
    const Trailer trailer = multiply(sums, product, panel, split, multiplies, rows);
    if (splits > 1) add_up(sums, splits, rows);
    if (panel >= panels || split != 0) return;
    if (product.ending == Ending::kLinear) return store<Ending::kLinear>(sums, trailer, item, product, panel);
    if (product.ending == Ending::kGated) {
      store<Ending::kGated>(sums, trailer, item, product, panel);
    } else {
      store<Ending::kRelu2>(sums, trailer, item, product, panel);
    }
    __syncwarp();
    if (lane_index() == 0)
      asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(p_.schedule.finished_panels + item.counter)
                   : "memory");
  }

 private:
  struct Trailer {
    float4 factors;
    float4 biases;
  };

  __forceinline__ Trailer multiply(gemm::PanelSums<kTileM>& sums, const Product& product, u32 panel,
                                   u32 split, bool multiplies, u32 rows) {
    const PackedLayout layout = product.layout;
    const u32 offset = stage_.panel_offset(product, panel);
    const u32 stage_chunks = product.stage_chunks();
    const u32 first = split * product.warp_chunks;
    const u32 end = multiplies ? first + product.warp_chunks : 0;
#pragma unroll 1
    for (u32 left = layout.chunks;; left -= stage_chunks) {
      stage_.full().wait(stage_.parity);
      // wgmma reads through the async proxy what cp.async wrote.
      if constexpr (!kSplits) fence_shared_for_tma();
      const auto chunk_at = [&](u32 chunk) { return stage_.tokens() + offset + chunk * layout.chunk_bytes; };
#pragma unroll 1
      for (u32 chunk = first; chunk < min(end, left); ++chunk) {
        gemm::DecodedChunk weights;
        gemm::PackedDecoder<kFp16>::decode(layout.format, layout.group,
                                           reinterpret_cast<const uint4*>(chunk_at(chunk)), weights);
        Mma::multiply(sums, weights, shared_address(stage_.tokens()) + chunk * stage_.token_chunk_bytes(),
                      rows);
      }
      if (left > stage_chunks) {
        release_stage(kSplits);
        continue;
      }
      Trailer trailer{};
      const float4* const values = reinterpret_cast<const float4*>(chunk_at(left)) + lane_index() / 4;
      if (multiplies) trailer.factors = values[0];
      if (multiplies && layout.biased()) trailer.biases = values[kPackedRows / 4];
      release_stage(true);
      return trailer;
    }
  }

  __forceinline__ void release_stage(bool loads_may_be_pending) {
    if (loads_may_be_pending) fence_shared_for_tma();
    stage_.empty().arrive();
    stage_.advance();
  }

  // Split-K: a panel's first warp adds the others' sums to its own, in their order.
  __forceinline__ void add_up(gemm::PanelSums<kTileM>& sums, u32 splits, u32 rows) {
#pragma unroll
    for (u32 first = 0; first < kTileM; first += 8) {
      if (first != 0 && first >= rows) break;
      const auto own = [&](u32 fragment) { return sums[fragment] + first / 2; };
      sync_threads(1, kWarps * 32);
#pragma unroll
      for (u32 i = 0; i < 2; ++i)
        partials_[warp_][i][lane_index()] = {own(i)[0], own(i)[1], own(i)[2], own(i)[3]};
      sync_threads(1, kWarps * 32);
      if ((warp_ & (splits - 1)) != 0) continue;
#pragma unroll 3
      for (u32 other = warp_ + 1; other < warp_ + splits; ++other) {
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
          const float4 partial = partials_[other][i][lane_index()];
          own(i)[0] += partial.x;
          own(i)[1] += partial.y;
          own(i)[2] += partial.z;
          own(i)[3] += partial.w;
        }
      }
    }
  }

  // A lane's four rows are neighbouring columns, or the gate and up of two, so eight lanes fill whole
  // sectors.
  template <Ending kEnding>
  __forceinline__ void store(const gemm::PanelSums<kTileM>& sums, const Trailer& trailer,
                             const Item<kTileM>& item, const Product& product, u32 panel) const {
    constexpr u32 kLaneColumns = kEnding == Ending::kGated ? 2 : 4;
    const u32 rows = item.rows;
    const u32 stride = product.out_stride;
    const float* const slot_weights = kEnding == Ending::kLinear ? nullptr : product.slot_weights;
    u16* const out = product.out + ((item.first_panel + panel) * 8 + lane_index() / 4) * kLaneColumns;
    const auto& [factors, biases] = trailer;
#pragma unroll
    for (u32 i = 0; i < kTileM / 4; ++i) {
      const u32 row = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
      if (row >= rows) break;
      const u32 slot = item.slots[row];
      const float weight = slot_weights != nullptr ? __ldcg(slot_weights + slot) : 1;
      const auto value = [&](u32 index, float factor, float bias) {
        const float x = fmaf(sums[index / 2][i / 2 * 4 + index % 2 * 2 + i % 2] * weight, factor, bias);
        return kEnding == Ending::kRelu2 ? max_or_nan(x, 0) * max_or_nan(x, 0) : x;
      };
      const float4 x = {value(0, factors.x, biases.x), value(1, factors.y, biases.y),
                        value(2, factors.z, biases.z), value(3, factors.w, biases.w)};
      u16* const to = out + u64{slot} * stride;
      if constexpr (kEnding == Ending::kGated) {
        *reinterpret_cast<u32*>(to) =
            pack_pair(kFp16, gated(p_.gating, x.x, x.y), gated(p_.gating, x.z, x.w));
      } else {
        *reinterpret_cast<uint2*>(to) = {pack_pair(kFp16, x.x, x.y), pack_pair(kFp16, x.z, x.w)};
      }
    }
  }

  const ExpertsParams& p_;
  StageCursor stage_;
  Partials& partials_;
  u32 warp_;
};

}  // namespace ingot::kernels::moe_experts
