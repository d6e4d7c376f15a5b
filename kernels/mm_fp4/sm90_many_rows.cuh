// FP4 GEMM for more than a few tokens. It follows `expand`, which leaves the tokens in 16 bits, in the order
// along K in which lanes decode the weights.
//
// The operands are swapped: weights are decoded into registers as the MMA's M, and tokens are its N. So a
// weight is never in memory in 16 bits, and a tile of 256 x 128 draws less from L2 than a BF16 GEMM does with
// multicast.
//
// Parameters: MX, FP16 (of the MMA), TILE_M (32, 64 or 128), TILE_N (64 or 128 for each math warpgroup),
// STAGES.
#pragma once

#include "kernels/common/copy.cuh"
#include "kernels/common/entry.cuh"
#include "kernels/common/ring.cuh"
#include "kernels/mm_fp4/rescaled_product.cuh"
#include "kernels/mm_fp4/wgmma_from_registers.cuh"

namespace ingot::kernels::mm_fp4 {

using Decode = Decoder<MX, FP16>;
constexpr u32 kMathGroups = 2;
static_assert(INGOT_THREADS == (kMathGroups + 1) * 128);
constexpr u32 kGroupRows = TILE_N / kMathGroups;
// A lane's rows are 32 apart, since those have their scales side by side. Two make an MMA.
constexpr u32 kLaneRows = kGroupRows / 32;
// The words of each row that are decoded for one batch of four MMAs.
constexpr u32 kBatch = 4 / kLaneRows;
constexpr u32 kStoredTokens = 32;

struct Stage {
  u16 tokens[2][TILE_M][kSlab / 2];
  uint4 weights[TILE_N][4];
  u32 scales[TILE_N / 128][Decode::kRuns][32][4];
};

struct Shared {
  using Stages = Ring<Stage, STAGES, 1024>;
  Stages stages;
  uint4 results[kMathGroups][kStoredTokens][kGroupRows / 8 + 1];
  u32 arrived_before[kMathGroups];
};

// Some or all of the slabs of one tile.
struct Item {
  u32 tile;
  u32 first_token;
  u32 first_row;
  u32 first_slab;
  u32 end_slab;
};

// Tiles go along the weights in bands of tokens that L2 can keep.
template <class Visit>
__forceinline__ void for_items(const ManyRowsParams& p, Visit visit) {
  constexpr u32 kBand = 8;
  const u32 token_tiles = ceil_div<u32>(p.sizes.m, TILE_M);
  const u32 row_tiles = ceil_div<u32>(p.sizes.n, TILE_N);
  const u32 slabs = ceil_div(p.sizes.k, kSlab);
  u32 next_whole = blockIdx.x;
  u32 next_shared = p.sharing.first_slab_of(blockIdx.x);
  const u32 end_shared = p.sharing.first_slab_of(blockIdx.x + 1);
#pragma unroll 1
  while (next_whole < p.sharing.whole_tiles || next_shared < end_shared) {
    Item item{.tile = next_whole, .end_slab = slabs};
    if (next_whole < p.sharing.whole_tiles) {
      next_whole += gridDim.x;
    } else {
      item.tile = p.sharing.whole_tiles + next_shared / slabs;
      item.first_slab = next_shared % slabs;
      item.end_slab = min(slabs, item.first_slab + end_shared - next_shared);
      next_shared += item.end_slab - item.first_slab;
    }
    const u32 band_start = item.tile / (kBand * row_tiles) * kBand;
    const u32 band = min(kBand, token_tiles - band_start);
    const u32 within = item.tile - band_start * row_tiles;
    item.first_token = (band_start + within % band) * TILE_M;
    item.first_row = within / band * TILE_N;
    visit(item);
  }
}

// One thread of the warp calls load(stage, barrier, item, slab) for each stage.
template <class Load>
__forceinline__ void feed(const ManyRowsParams& p, Shared& shared, Load load) {
  Cursor<Shared::Stages> stage{shared.stages};
  for_items(p, [&](const Item& item) {
#pragma unroll 1
    for (u32 slab = item.first_slab; slab < item.end_slab; ++slab, stage.advance()) {
      stage.wait_empty();
      if (elect_one()) load(stage.slot().data, stage.full(), item, slab);
      __syncwarp();
    }
  });
}

__forceinline__ void load_weights(const ManyRowsParams& p, Stage& stage, Mbarrier& full, const Item& item,
                                  u32 slab) {
  const Fp4ScaleMap map{Fp4Layout::k128x4, p.sizes.k / Decode::kBlock};
  const u32 first_column = slab * Decode::kRuns * 4;
  const u32 bytes = min(Decode::kRuns * 4, map.padded_columns() - first_column) * 128;
#pragma unroll
  for (u32 row = 0; row < TILE_N; row += 128) {
    if (item.first_row + row >= p.sizes.n) break;
    bulk_load(stage.scales[row / 128], p.b_scales + map.offset(item.first_row + row, first_column), bytes,
              full);
  }
  full.arrive_expecting(sizeof(stage.weights));
  tma_load(stage.weights, p.weights, {slab * kSlab / 2, item.first_row}, full);
}

struct MathGroup {
  using Sums = float[kLaneRows / 2][TILE_M / 2];

  const ManyRowsParams& p;
  Shared& shared;
  u32 group;
  u32 thread = threadIdx.x % 128;
  Cursor<Shared::Stages> stage{shared.stages};
  WgmmaTile tokens{stage->tokens};
  Finish finish{p.d, Decode::kGain};

  __forceinline__ void sync() const { sync_threads(1 + group, 128); }

  // A batch of MMAs runs while the next is decoded.
  __forceinline__ void multiply(Sums& sums, const Item& item) {
    const u32 quarter = thread % 4;
    const u32 first_row = group * kGroupRows;
    Mbarrier* previous = nullptr;
#pragma unroll 1
    for (u32 slab = item.first_slab; slab < item.end_slab; ++slab, stage.advance()) {
      const u32 live = Decode::live_codes(static_cast<i32>(p.sizes.k - slab * kSlab - quarter * 32));
      stage.wait_full();
      struct alignas(4 * kLaneRows) Runs {
        u32 of[kLaneRows];
      };
      const Runs runs = reinterpret_cast<const Runs&>(
          stage->scales[first_row / 128][Decode::run_of(quarter)][thread / 4][first_row % 128 / 32]);
      uint4 codes[kLaneRows];
      u32 scales[kLaneRows];
#pragma unroll
      for (u32 row = 0; row < kLaneRows; ++row) {
        codes[row] = stage->weights[first_row + row * 32 + thread / 4][quarter];
        scales[row] = Decode::scales(Decode::own_codes(runs.of[row], quarter) & live, codes[row]);
      }
#pragma unroll
      for (u32 first = 0; first < 4; first += kBatch) {
        Pairs rows[kBatch][kLaneRows];
#pragma unroll
        for (u32 i = 0; i < kBatch * kLaneRows; ++i) {
          const u32 word = first + i / kLaneRows;
          rows[i / kLaneRows][i % kLaneRows] =
              Decode::decode(word_of(codes[i % kLaneRows], word), scales[i % kLaneRows], word);
        }
        wgmma_begin();
#pragma unroll
        for (u32 step = 0; step < kBatch * 2; ++step) {
          const u32 k = (first * 2 + step) * 16;
          const u64 descriptor =
              tokens.descriptor(stage.offset + k / 64 * (sizeof(stage->tokens[0]) / 16) + k % 64 / 8);
          const Pairs* pairs = rows[step / 2];
#pragma unroll
          for (u32 row = 0; row < kLaneRows; row += 2) {
            wgmma_16<FP16>(sums[row / 2], pairs[row].of + step % 2 * 2, pairs[row + 1].of + step % 2 * 2,
                           descriptor);
          }
        }
        wgmma_commit();
        wgmma_wait_until<1>();
        if (first == 0 && previous != nullptr) previous->arrive();
      }
      previous = &stage.slot().empty;
    }
    wgmma_wait_until<0>();
    previous->arrive();  // NOLINT(clang-analyzer-core.CallAndMessage): an item has at least one stage
  }

  // How many blocks had left their sums of a shared tile before this one adds `more` to the count.
  __forceinline__ u32 count_arrivals(u32 tile, u32 more) const {
    sync();
    if (thread == 0) {
      asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], %2;"
                   : "=r"(shared.arrived_before[group])
                   : "l"(p.arrivals + tile * kMathGroups + group), "r"(more)
                   : "memory");
    }
    sync();
    return shared.arrived_before[group];
  }

  // True in the block that finishes a shared tile last, which then has the whole sums, added in the order of
  // the blocks. None waits.
  __forceinline__ bool add_shares(Sums& sums, const Item& item, u32 slabs) const {
    constexpr u32 kQuads = sizeof(Sums) / sizeof(float4);
    const u32 tile = item.tile - p.sharing.whole_tiles;
    const u32 first = p.sharing.block_of(tile * slabs);
    const u32 last = p.sharing.block_of((tile + 1) * slabs - 1);
    const auto partial = [&](u32 block) {
      return reinterpret_cast<float4*>(p.partials) +
             (((block + tile) * kMathGroups + group) * kQuads * 128 + thread);
    };
    const auto quad = [&](u32 i) { return sums[i / (TILE_M / 8)] + i % (TILE_M / 8) * 4; };
    // The second of two began its run with this tile, and the first ends with it: so that one is mostly last.
    const bool late = blockIdx.x + 1 == last && blockIdx.x == first &&
                      p.sharing.first_slab_of(last + 1) > (tile + 1) * slabs;
    if (!late || count_arrivals(tile, 0) == 0) {
#pragma unroll
      for (u32 i = 0; i < kQuads; ++i)
        __stcg(partial(blockIdx.x) + i * 128, float4{quad(i)[0], quad(i)[1], quad(i)[2], quad(i)[3]});
      if (count_arrivals(tile, 1) != last - first) return false;
    }
    // The first two terms commute, so either can stay in registers.
    const bool kept = blockIdx.x <= first + 1;
#pragma unroll
    for (u32 i = 0; i < kQuads * 4; ++i) quad(i / 4)[i % 4] = kept ? quad(i / 4)[i % 4] : -0.0F;
#pragma unroll 1
    for (u32 block = first; block <= last; ++block) {
      if (kept && block == blockIdx.x) continue;
#pragma unroll
      for (u32 i = 0; i < kQuads; ++i) {
        const float4 part = __ldcg(partial(block) + i * 128);
        quad(i)[0] += part.x;
        quad(i)[1] += part.y;
        quad(i)[2] += part.z;
        quad(i)[3] += part.w;
      }
    }
    return true;
  }

  // Through shared memory, from which each token's results leave side by side.
  __forceinline__ void store(const Sums& sums, const Item& item) const {
    auto& results = shared.results[group];
    const u32 lane = thread % 32;
#pragma unroll
    for (u32 first = 0; first < TILE_M; first += kStoredTokens) {
#pragma unroll
      for (u32 token = 0; token < kStoredTokens; token += 16) {
#pragma unroll
        for (u32 row = 0; row < kLaneRows; row += 2) {
          const float* d = sums[row / 2] + (first + token) / 2;
          store_transposed_fragments(
              &results[token + lane / 16 * 8 + lane % 8][(row + lane / 8 % 2) * 4 + thread / 32],
              finish.pair(d[0], d[1]), finish.pair(d[2], d[3]), finish.pair(d[4], d[5]),
              finish.pair(d[6], d[7]));
        }
      }
      sync();
      copy_out(item.first_token + first, item.first_row + group * kGroupRows);
      sync();
    }
  }

  __forceinline__ void copy_out(u32 first_token, u32 first_column) const {
    constexpr u32 kPieces = kGroupRows / 8;
    const u32 column = first_column + thread % kPieces * 8;
    const auto& results = shared.results[group];
    if (column + 8 <= p.sizes.n && p.d.row_bytes % 16 == 0) {
#pragma unroll
      for (u32 step = 0; step < kStoredTokens; step += 128 / kPieces) {
        const u32 token = step + thread / kPieces;
        if (first_token + token < p.sizes.m)
          *reinterpret_cast<uint4*>(element_at(p.d, first_token + token, column)) =
              results[token][thread % kPieces];
      }
      return;
    }
#pragma unroll 1
    for (u32 token = thread / kPieces; token < kStoredTokens && first_token + token < p.sizes.m;
         token += 128 / kPieces) {
#pragma unroll 1
      for (u32 i = 0; i < 8 && column + i < p.sizes.n; ++i) {
        *element_at(p.d, first_token + token, column + i) =
            reinterpret_cast<const u16*>(&results[token][thread % kPieces])[i];
      }
    }
  }

  // Each warp takes the columns that it summed.
  __forceinline__ void mend(const Item& item) const {
    const u32 first = item.first_row + group * kGroupRows + thread / 32 * 8;
    // A loop whose bounds differ between warps would cost the main loop its uniform registers.
#pragma unroll 1
    for (u32 row = 0; row < kLaneRows; ++row)
      mend_columns(p.a, p.b, p.d, p.sizes, first + row * 32, item.first_token, TILE_M);
  }

  __forceinline__ void run(const Item& item) {
    Sums sums = {};
#pragma unroll
    for (auto& each : sums) pin(each);
    multiply(sums, item);
#pragma unroll
    for (auto& each : sums) pin(each);
    const u32 slabs = ceil_div(p.sizes.k, kSlab);
    if (item.end_slab - item.first_slab != slabs && !add_shares(sums, item, slabs)) return;
    bool finite = true;
#pragma unroll
    for (const auto& each : sums) finite = finite && isfinite(each[0]) && isfinite(each[2]);
    store(sums, item);
    if (Decode::kMended && ballot(!finite) != 0) mend(item);
  }
};

INGOT_KERNEL(const __grid_constant__ ManyRowsParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 warp = warp_index();
  if (warp == 0) shared.stages.init(2, kMathGroups * 128);
  if (warp == 1 && elect_one()) {
    prefetch_tensor_map(p.weights);
    prefetch_tensor_map(p.tokens);
  }
  __syncthreads();
  if (warp < kMathGroups * 4) {
    grow_registers<232>();
    join_stream_order(launch);
    MathGroup math{p, shared, warp / 4};
    for_items(p, [&](const Item& item) { math.run(item); });
    return;
  }
  shrink_registers<40>();
  if (warp % 4 == 0) {
    // `expand` lets this kernel start only once all before it has finished, so the weights need not wait.
    feed(p, shared, [&](Stage& stage, Mbarrier& full, const Item& item, u32 slab) {
      load_weights(p, stage, full, item, slab);
    });
  } else if (warp % 4 == 1) {
    join_stream_order(launch);
    feed(p, shared, [&](Stage& stage, Mbarrier& full, const Item& item, u32 slab) {
      full.arrive_expecting(sizeof(stage.tokens));
      tma_load(stage.tokens, p.tokens, {0, item.first_token, slab * 2}, full);
    });
  }
}

}  // namespace ingot::kernels::mm_fp4
