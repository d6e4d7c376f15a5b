// The mainloop for 4-bit weights and a few tokens, where the time is the reading of the weights. It needs no
// workspace, and has no producer warps.
//
// A block takes kTileN rows of weights, and its warps take the slabs of K in turn. Each warp copies its own
// operands through a ring of its own, decodes both into registers, and meets the others only to add up the
// sums. The rows come 32 at a time: eight from each quarter of 128, since those share a line of 128x4 scales.
//
// Config: Params, Decoder, Epilogue, kTileM (8 or 16), kTileN (32 or 64), kStages, kWarps, kQuantizedTokens.
// Params: a, b, d, sizes.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/mma.cuh"
#include "kernels/gemm/epilogues/alpha.cuh"

namespace ingot::kernels::gemm::sm90 {

template <class C>
struct DecodingMma {
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  using Decoder = typename C::Decoder;
  static constexpr u32 kWarps = C::kWarps;
  static constexpr u32 kRowGroups = kTileN / 8;
  static constexpr u32 kTokenGroups = kTileM / 8;
  static constexpr u32 kTokenPieces = C::kQuantizedTokens ? 4 : 16;  // of 16 bytes, in a slab

  // Spreads a lane's four pieces of 16-bit values over the banks. A copy whose line were not kept together
  // would be several requests to L2.
  static __forceinline__ u32 token_place(u32 piece) {
    return C::kQuantizedTokens ? piece : piece ^ (piece / 8 % 4);
  }

  // A quad of lanes reads a row.
  struct Stage {
    uint4 weights[kRowGroups][32];
    uint4 tokens[kTileM * kTokenPieces];
    uint4 weight_scales[kTileN / 32][Decoder::kRuns][8];
    u32 token_scales[C::kQuantizedTokens ? Decoder::kRuns : 1][kTileM];
  };

  union Shared {
    Stage stages[kWarps][C::kStages];
    float sums[kWarps][kTileM][kTileN + 4];
  };

  // Of rows in eights: the groups of a tile, which is one of several in each 128 rows.
  static __forceinline__ u32 weight_row(u32 tile, u32 group, u32 row) {
    constexpr u32 kTilesIn128 = 128 / kTileN;
    return tile / kTilesIn128 * 128 + tile % kTilesIn128 * (kTileN / 4) + group / 4 * 8 + group % 4 * 32 +
           row;
  }

  // Rows of weights past the end repeat the last one, and tokens past the end are whatever the stage holds:
  // if all blocks copied one token eight times, its slice of L2 would be the limit. Neither's results are
  // stored.
  class Loader {
   public:
    __forceinline__ Loader(const Params& p, u32 tile, u32 first_token)
        : p_(p), live_tokens_(p.sizes.m - first_token) {
      const u32 lane = lane_index();
      const auto row = [&](u32 group) { return min(weight_row(tile, group, lane / 4), p.sizes.n - 1); };
#pragma unroll
      for (u32 group = 0; group < kRowGroups; ++group)
        weights_[group] = p.b.data + row(group) * p.b.row_bytes + lane % 4 * 16;
#pragma unroll
      for (u32 unit = 0; unit < kTileN / 32; ++unit)
        weight_scales_[unit] = p.b.scales + p.b.map.row_start(row(unit * 4 + lane % 4));
      tokens_ = p.a.data + (first_token + lane / kTokenPieces) * p.a.row_bytes + lane % kTokenPieces * 16;
      if constexpr (C::kQuantizedTokens)
        token_scales_ = p.a.scales + p.a.map.row_start(first_token + lane % kTileM);
    }

    // Always makes a group of copies, which past the end of K is empty.
    __forceinline__ void start(Stage& stage, u32 slab) const {
      if ((slab + 1) * kSlab <= p_.sizes.k) {
        copy<true>(stage, slab);
      } else if (slab * kSlab < p_.sizes.k) {
        copy<false>(stage, slab);
      }
      asm volatile("cp.async.commit_group;" ::: "memory");
    }

   private:
    template <bool kWhole>
    __forceinline__ void copy(Stage& stage, u32 slab) const {
      const u32 lane = lane_index();
      const u32 left = p_.sizes.k - slab * kSlab;
      // Of a row's slab in that many pieces, the bytes of this lane's that are before the end of K.
      const auto live_bytes = [&](u32 pieces) {
        const u32 start = lane % pieces * 16;
        return kWhole ? 16 : min(max(left * pieces / 8, start) - start, 16U);
      };
      const auto run = [&](u32 index) {
        const u32 wanted = slab * Decoder::kRuns + index;
        return kWhole ? wanted : min(wanted, (p_.b.map.columns - 1) / 4);
      };
#pragma unroll
      for (u32 group = 0; group < kRowGroups; ++group)
        copy_piece(stage.weights[group][lane], weights_[group] + slab * (kSlab / 2), live_bytes(4));
#pragma unroll
      for (u32 unit = 0; unit < kTileN / 32; ++unit) {
#pragma unroll
        for (u32 index = 0; index < Decoder::kRuns; ++index) {
          copy_run(&stage.weight_scales[unit][index][0].x + lane,
                   weight_scales_[unit] + run(index) * p_.b.map.run_stride());
        }
      }
      const u8* from = tokens_ + slab * kTokenPieces * 16;
#pragma unroll
      for (u32 first = 0; first < kTileM;
           first += 32 / kTokenPieces, from += 32 / kTokenPieces * p_.a.row_bytes) {
        uint4& to = stage.tokens[first * kTokenPieces + token_place(lane)];
        if (first + lane / kTokenPieces < live_tokens_) copy_piece(to, from, live_bytes(kTokenPieces));
      }
      if (C::kQuantizedTokens && lane < Decoder::kRuns * kTileM && lane % kTileM < live_tokens_) {
        copy_run(&stage.token_scales[0][0] + lane,
                 token_scales_ + run(lane / kTileM) * p_.a.map.run_stride());
      }
    }

    // What lies past `bytes` is not read, and arrives as zeros. The rest of the line is the next warp's.
    static __forceinline__ void copy_piece(uint4& to, const u8* from, u32 bytes) {
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(&to)),
                   "l"(from), "r"(bytes)
                   : "memory");
    }

    static __forceinline__ void copy_run(u32* to, const u8* from) {
      copy_word_async(to, reinterpret_cast<const u32*>(from));
    }

    const Params& p_;
    u32 live_tokens_;
    const u8* weights_[kRowGroups];
    const u8* weight_scales_[kTileN / 32];
    const u8* tokens_;
    const u8* token_scales_ = nullptr;
  };

  // 16 rows of weights by 8 tokens. A lane has tokens 2 * (lane % 4) and the next, of row lane / 4 in each
  // group.
  using Sums = float[kRowGroups / 2][kTokenGroups][4];

  // `left` counts from this lane's first value to the end of K.
  static __forceinline__ void multiply(Sums& sums, const Stage& stage, i32 left) {
    const u32 lane = lane_index();
    const u32 run = Decoder::run_of(lane % 4);
    const u32 live = Decoder::live_codes(left);
    const auto own_codes = [&](u32 word) { return Decoder::own_codes(word, lane % 4) & live; };

    Pairs tokens[kTokenGroups][4];
#pragma unroll
    for (u32 group = 0; group < kTokenGroups; ++group) {
      if constexpr (C::kQuantizedTokens) {
        const uint4 codes = stage.tokens[group * 32 + lane];
        const u32 scales = Decoder::scales(own_codes(stage.token_scales[run][group * 8 + lane / 4]), codes);
#pragma unroll
        for (u32 i = 0; i < 4; ++i) tokens[group][i] = Decoder::decode(word_of(codes, i), scales, i);
      } else {
#pragma unroll
        for (u32 i = 0; i < 4; ++i)
          tokens[group][i] = pairs_from_row_order(stage.tokens[group * 128 + token_place(lane * 4 + i)]);
      }
    }
#pragma unroll
    for (u32 unit = 0; unit < kTileN / 32; ++unit) {
      const uint4 runs = stage.weight_scales[unit][run][lane / 4];
      typename Decoder::template Rows<4> coded{.live = live, .folded = Decoder::fold(runs)};
#pragma unroll
      for (u32 group = 0; group < 4; ++group) {
        coded.values[group] = stage.weights[unit * 4 + group][lane];
        coded.runs[group] = word_of(runs, group);
      }
      coded.decode_for([&](auto decode) {
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
          Pairs rows[4];
#pragma unroll
          for (u32 group = 0; group < 4; ++group) rows[group] = decode(group, i);
#pragma unroll
          for (u32 step = 0; step < 4 * kTokenGroups; ++step) {
            const u32 half = step % 2;
            const u32 group = step / 2 % kTokenGroups;
            const u32 pair = step / (2 * kTokenGroups) * 2;
            mma<Decoder::kIsFp16>(sums[unit * 2 + half][group], rows[half * 2].of + pair,
                                  rows[half * 2 + 1].of + pair, tokens[group][i].of + pair);
          }
        }
      });
    }
  }

  static __forceinline__ void add_up_and_store(const Params& p, Shared& shared, const Sums& sums,
                                               const Epilogue& epilogue, u32 tile, u32 first_token) {
    const u32 lane = lane_index();
    __syncthreads();
#pragma unroll
    for (u32 group = 0; group < kRowGroups; ++group) {
#pragma unroll
      for (u32 i = 0; i < kTileM / 4; ++i) {
        shared.sums[threadIdx.x / 32][i / 2 * 8 + lane % 4 * 2 + i % 2][group * 8 + lane / 4] =
            sums[group / 2][i / 2][group % 2 * 2 + i % 2];
      }
    }
    __syncthreads();
    bool finite = true;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < min(kTileM, p.sizes.m - first_token) * kTileN; i += kWarps * 32) {
      float sum = 0;
#pragma unroll
      for (const auto& of_warp : shared.sums) sum += of_warp[i / kTileN][i % kTileN];
      finite = finite && isfinite(sum);
      const u32 column = weight_row(tile, i % kTileN / 8, i % 8);
      if (column < p.sizes.n)
        *element_at(p.d, first_token + i / kTileN, column) = static_cast<u16>(epilogue.pair(sum, 0));
    }
    if constexpr (!Decoder::kMended) {
      __syncthreads();
    } else if (__syncthreads_and(finite) == 0) {
#pragma unroll 1
      for (u32 group = warp_index(); group < kRowGroups; group += kWarps)
        Epilogue::mend(p, weight_row(tile, group, 0), first_token, kTileM);
    }
  }

  static __forceinline__ void run_tile(const Params& p, Shared& shared, u32 tile, u32 first_token) {
    const u32 warp = warp_index();
    Stage* const stages = shared.stages[warp];
    const Loader loader(p, tile, first_token);
#pragma unroll 1
    for (u32 stage = 0; stage < C::kStages; ++stage) loader.start(stages[stage], warp + stage * kWarps);
    const Epilogue epilogue(p.d, Decoder::kGain * (C::kQuantizedTokens ? Decoder::kGain : 1));

    Sums sums = {};
#pragma unroll 1
    for (u32 slab = warp, stage = 0; slab * kSlab < p.sizes.k;
         slab += kWarps, stage = stage + 1 == C::kStages ? 0 : stage + 1) {
      asm volatile("cp.async.wait_group %0;" ::"n"(C::kStages - 1) : "memory");
      __syncwarp();
      multiply(sums, stages[stage], static_cast<i32>(p.sizes.k - slab * kSlab - lane_index() % 4 * 32));
      __syncwarp();
      loader.start(stages[stage], slab + C::kStages * kWarps);
    }
    add_up_and_store(p, shared, sums, epilogue, tile, first_token);
  }
};

}  // namespace ingot::kernels::gemm::sm90
