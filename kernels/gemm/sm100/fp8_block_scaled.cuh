// The FP8 mainloop for packed UE8M0 scales, which the tensor cores apply themselves. Every configuration sums
// each output in the same order, so all give the same bits.
//
// With kSwapAb the weights are the MMA's M and the tokens its N, which is only as wide as the tile needs.
// Tiles are short, so that more stages of weights are in flight. That is for decode.
#pragma once

#include "kernels/gemm/sm100/fp8_pipeline.cuh"
#include "kernels/gemm/weights/fp8_scales.cuh"

namespace ingot::kernels::gemm::sm100 {

template <class C, bool kSwapAb>
struct BlockScaled {
  using Config = C;
  using Params = typename C::Params;
  using Epilogue = typename C::Epilogue;
  static constexpr u32 kTileN = C::kTileN;
  static constexpr u32 kEpilogueWarps = 4;
  static_assert((!Epilogue::kGated || kTileN == 256) && (!kSwapAb || kTileN == tcgen05::kLanes));

  // A packed word has the scales of four K blocks. An MMA with a K of 64 reads two bytes, so for that the
  // word is spread over two, with each scale twice.
  static constexpr u32 kMmaK = tcgen05::kLongestMmaK;
  static constexpr u32 kSpread = kMmaK / tcgen05::kMmaK;

  // One packed word for each row: the tokens', and then those of all the weights, in each block of a pair
  // too. Each slot of the ring has its own columns of tensor memory, and is freed only by the MMAs that read
  // them, since a copy is not ordered after earlier MMAs.
  static constexpr u32 kPanels = 1 + kTileN / kScaleBlock;
  struct ScaleGroup {
    u32 words[kSpread][kPanels][tcgen05::kLanes];
  };
  static constexpr u32 kScaleGroups = 4;
  static constexpr u32 kGroupColumns = kSpread * kPanels * tcgen05::kScaleColumns;
  static constexpr u32 kFirstScaleColumn = tcgen05::kMostColumns - kScaleGroups * kGroupColumns;
  using Scales = Ring<ScaleGroup, kScaleGroups, 128>;

  // Two accumulators of 256 columns leave no room for the scales, so they share one chunk: the epilogue
  // drains it first, and the next tile starts while it drains the rest. To the barriers they are one
  // accumulator, which lies at either end in turn.
  static constexpr u32 kChunkColumns = 64;
  static constexpr u32 kChunks = kTileN / kChunkColumns;
  static constexpr bool kOverlapped = kTileN == 256;
  static constexpr u32 kAccumulators = kOverlapped ? 1 : kFirstScaleColumn / kTileN;
  static_assert(2 * kTileN - kChunkColumns <= kFirstScaleColumn);

  using Pipeline = Fp8Pipeline<C, kEpilogueWarps, kAccumulators>;
  using Accumulators = typename Pipeline::Accumulators;
  static constexpr u32 kGroup = Pipeline::kGroup;

  struct Shared : Pipeline {
    Scales scales;
    RowBuffer<kSwapAb ? 4 : 8> buffers[kEpilogueWarps];

    __forceinline__ void init(const Params& p, u32 warp) {
      if (warp == Pipeline::kScaleFetcher)
        scales.init(kGroup == 2 && Pipeline::rank_in_group() == 0 ? 32 + 1 : 32, 1);
      Pipeline::init(p, warp);
    }
  };

  static __forceinline__ u32 first_column_of(const Cursor<Accumulators>& accumulator) {
    return kOverlapped ? accumulator.parity * (kTileN - kChunkColumns) : accumulator.index() * kTileN;
  }

  // The copies are asynchronous, so up to three groups are on their way while the MMAs use the fourth.
  static __forceinline__ void fetch_scales(const Params& p, const LaunchState& /*launch*/, Shared& shared) {
    Cursor<Scales> group{shared.scales};
    for_each_tile(shared.queue, [&](const Tile& queued, const u32*) {
      const Tile tile = Pipeline::own_rows(queued);
#pragma unroll 1
      for (u32 word = 0; word < p.scale_words; ++word, group.advance()) {
        group.wait_empty();
#pragma unroll
        for (u32 first = 0; first < tcgen05::kLanes; first += 32) {
          const u32 row = first + lane_index();
          const u32 index = tcgen05::scale_word_index(row);
          if (row < tile.rows) {
            copy_word_async(&group->words[0][0][index], p.a_scales.row(tile.expert, tile.first_row + row) +
                                                            u64{word} * p.a_scales.word_stride);
          }
#pragma unroll
          for (u32 block = 0; block < Pipeline::kWeightBlocks; ++block) {
            copy_word_async(&group->words[0][1 + block][index],
                            weight_scales(p, tile.expert, Shared::weight_row(p, tile, block) + row) +
                                word * p.b_scales.word_stride);
          }
        }
        group.full().arrive_after_copies();
      }
    });
    wait_async_copies();
    if constexpr (kGroup == 2) drain(group, kScaleGroups);
  }

  // Waits for the group's words, and makes them fit for the tensor cores to copy.
  static __forceinline__ void receive(const Cursor<Scales>& group) {
    if constexpr (kGroup == 2) {
      group.full().acquire_from_cluster(group.parity);
    } else {
      group.wait_full();
    }
    if constexpr (kSpread == 2) {
      const auto twice = [](const uint4& v, u32 bytes) -> uint4 {
        return {__byte_perm(v.x, 0, bytes), __byte_perm(v.y, 0, bytes), __byte_perm(v.z, 0, bytes),
                __byte_perm(v.w, 0, bytes)};
      };
#pragma unroll
      for (u32 panel = 0; panel < kPanels; ++panel) {
        const auto line = [&](u32 half) {
          return reinterpret_cast<uint4*>(group->words[half][panel]) + lane_index();
        };
        const uint4 packed = *line(0);
        *line(0) = twice(packed, 0x1100);
        *line(1) = twice(packed, 0x3322);
      }
    }
    fence_shared_for_tma();
    __syncwarp();
  }

  // cp.async can signal only its own block, so the second of a pair passes the news on to the leader.
  static __forceinline__ void relay_scales(const Params& p, Shared& shared) {
    Cursor<Scales> group{shared.scales};
    for_each_tile(shared.queue, [&](const Tile&, const u32*) {
#pragma unroll 1
      for (u32 word = 0; word < p.scale_words; ++word, group.advance()) {
        receive(group);
        if (lane_index() == 0) group.full().release_to_block(0);
      }
    });
  }

  static __forceinline__ void multiply(const Params& p, Shared& shared, u32 base) {
    if (Pipeline::rank_in_group() != 0) return relay_scales(p, shared);
    typename Pipeline::Operands operands{{shared.stages}};
    Cursor<Scales> group{shared.scales};
    Cursor<Accumulators> accumulator{shared.accumulators};
    for_each_tile(shared.queue, [&](const Tile& tile, const u32*) {
      const u32 width = kSwapAb ? ceil_div(from_lane(tile.rows, 0), 32U) * 32 : kTileN;
      const u32 sums = base + first_column_of(accumulator);
      accumulator.wait_empty();
#pragma unroll 1
      for (u32 first_block = 0; first_block < p.k_blocks; first_block += 4, group.advance()) {
        const u32 scales = base + kFirstScaleColumn + group.index() * kGroupColumns;
        receive(group);
        tcgen05::fence_after_sync();
#pragma unroll
        for (u32 i = 0; i < kSpread * kPanels; ++i) {
          tcgen05::copy_scales<kGroup>(
              scales + i * tcgen05::kScaleColumns,
              tcgen05::scales_descriptor(shared_address(group->words[i / kPanels][i % kPanels])));
        }
#pragma unroll 1
        for (u32 block = 0; block < min(4U, p.k_blocks - first_block); ++block) {
          const u32 byte = block * kSpread % 4;
          const u32 token_scales = scales + block * kSpread / 4 * kPanels * tcgen05::kScaleColumns;
          const u32 weight_scales = token_scales + tcgen05::kScaleColumns;
          const u32 instruction =
              tcgen05::scaled_instruction(kGroup * tcgen05::kLanes, width, byte, byte, kMmaK);
          operands.template consume<kMmaK>([&](u64 tokens, u64 weights, u32 step) {
            const bool accumulate = step > 0 || first_block + block > 0;
            if constexpr (kSwapAb) {
              tcgen05::multiply_scaled(sums, weights, tokens, instruction, weight_scales, token_scales,
                                       accumulate);
            } else {
              tcgen05::multiply_scaled<kGroup>(sums, tokens, weights, instruction, token_scales,
                                               weight_scales, accumulate);
            }
          });
        }
        tcgen05::commit<kGroup>(group.slot().empty);
      }
      tcgen05::commit<kGroup>(accumulator.full());
      accumulator.advance();
    });
  }

  // Each function hands the accumulator back as soon as the next tile may have it.
  struct EpilogueWarp {
    const Params& p;
    Shared& shared;
    u32 warp;
    u32 base;
    Cursor<Accumulators> accumulator{shared.accumulators};

    __forceinline__ void store(const Tile& tile, u32 live, u32 sums, bool last_chunk_first) {
      auto& buffer = shared.buffers[warp];
#pragma unroll 1
      for (u32 step = 0; step < kChunks; ++step) {
        const u32 column = (step + (last_chunk_first ? kChunks - 1 : 0)) % kChunks * kChunkColumns;
        float values[2][32];
        tcgen05::load(sums + column, values[0]);
        tcgen05::load(sums + column + 32, values[1]);
        if (step == (kOverlapped ? 0 : kChunks - 1)) hand_back<kGroup>(accumulator);
        buffer.put_bf16(0, values[0]);
        buffer.put_bf16(4, values[1]);
        buffer.flush(p, tile.first_row + warp * 32, live, (tile.first_column + column) * 2, p.n * 2);
      }
    }

    // The shared chunk is the second half of the up columns, or the first half of the gate.
    __forceinline__ void activate_and_store(const Tile& tile, u32 live, u32 sums, bool last_chunk_first) {
      u32 pairs[2][32];
      u32 magnitudes = 0;
      const u32 first_half = last_chunk_first ? 1 : 0;
#pragma unroll
      for (u32 step = 0; step < 4; ++step) {
        const u32 column = (step / 2 ^ first_half) * kChunkColumns + step % 2 * 32;
        u32* const own = pairs[step / 2] + step % 2 * 16;
        float values[32];
        tcgen05::load(sums + column, values);
        round_to_pairs(values, own);
        tcgen05::load(sums + kScaleBlock + column, values);
        if (step == 1) hand_back<kGroup>(accumulator);
        activate<Epilogue>(p, own, values, magnitudes);
      }
      const GroupScale scale(largest_magnitude(magnitudes), true);
      if (live >> lane_index() & 1)
        Epilogue::store_scale(p, tile, threadIdx.x, tile.first_column / kScaleBlock, scale);
      auto& buffer = shared.buffers[warp];
      buffer.put_e4m3(first_half * 4, pairs[0], scale);
      buffer.put_e4m3(4 - first_half * 4, pairs[1], scale);
      buffer.flush(p, tile.first_row + warp * 32, live, tile.first_column, p.n / 2);
    }

    // Here a thread holds one column of the output, for all tokens.
    __forceinline__ void store_swapped(const Tile& tile, const u32* live, u32 sums) {
      auto& buffer = shared.buffers[warp];
      const u32 lane = lane_index();
      const u32 rows = from_lane(tile.rows, 0);
#pragma unroll 1
      for (u32 first = 0; first < rows; first += 32) {
        float values[32];
        tcgen05::load(sums + first, values);
        if (first + 32 >= rows) hand_back<kGroup>(accumulator);
#pragma unroll
        for (u32 token = 0; token < 32; ++token) {
          reinterpret_cast<u16*>(&buffer.piece(token, lane / 8))[lane % 8] = pack_bf16(values[token], 0);
        }
        buffer.flush(p, tile.first_row + first, live[first / 32], (tile.first_column + warp * 32) * 2,
                     p.n * 2);
      }
    }

    __forceinline__ void run(const Tile& tile, const u32* live) {
      const u32 sums = tcgen05::address_of(base, warp * 32, first_column_of(accumulator));
      const bool last_chunk_first = kOverlapped && accumulator.parity == 0;
      await_result(accumulator);
      if constexpr (kSwapAb) {
        store_swapped(tile, live, sums);
      } else if (const u32 own = from_lane(live[warp], 0); own == 0) {
        hand_back<kGroup>(accumulator);
      } else if constexpr (Epilogue::kGated) {
        activate_and_store(tile, own, sums, last_chunk_first);
      } else {
        store(tile, own, sums, last_chunk_first);
      }
    }
  };
};

}  // namespace ingot::kernels::gemm::sm100
