// The mainloop for FP4 weights and some tens of FP4 tokens, in one kernel and with no workspace. A warp
// loads each operand, a warpgroup decodes the tokens into shared memory, and two more multiply.
//
// The blocks of a cluster split the K of one tile. Each owns some of its tokens, and adds up their sums in
// the order of the blocks. Only a block that is alone takes more tiles than one.
//
// Config: Params, Decoder, Epilogue, kTileM (32 or 64), kTileN (128), kStages.
// Params: tokens, weights, a, b, d, sizes.
#pragma once

#include "kernels/gemm/epilogues/alpha.cuh"
#include "kernels/gemm/sm90/decoding_slab.cuh"

namespace ingot::kernels::gemm::sm90 {

template <class C>
struct DecodingCluster {
  using Params = typename C::Params;
  using Decoder = typename C::Decoder;
  static constexpr u32 kTileM = C::kTileM;
  static constexpr u32 kTileN = C::kTileN;
  static constexpr u32 kConsumers = 256;
  // A thread's sums come in quads: two tokens of each eight, by two rows.
  static constexpr u32 kQuads = kTileM / 8;
  static_assert(kTileN == 128 && !Decoder::kMended);

  static constexpr u32 kMostBlocks = 4;
  static constexpr u32 kDecodedSlabs = 4;
  static_assert(C::kStages % kDecodedSlabs == 0);

  // It is full once the weights have come and the tokens are decoded.
  struct Stage {
    Fp4Slab<Decoder, kTileN> weights;
    Fp4Slab<Decoder, kTileM> tokens;
    Mbarrier tokens_came;
  };

  using Stages = Ring<Stage, C::kStages, 128>;

  struct Shared {
    alignas(1024) TokenSlab<kTileM> decoded[kDecodedSlabs];
    Stages stages;
    // Quad `i` of block `rank` goes to block i % blocks, at i - i % blocks + rank. Three blocks need the
    // most.
    uint4 quads[ceil_div(kQuads, 3U) * 3][kConsumers];
    Mbarrier received;

    // Called by a whole warp; synchronise afterwards.
    __forceinline__ void init() {
      if (elect_one()) {
        received.init(1);
#pragma unroll
        for (auto& slot : stages.slots) slot.data.tokens_came.init(1);
      }
      stages.init(1 + 128, kConsumers);
    }
  };

  const Params& p;
  Shared& shared;
  u32 blocks = cluster_blocks<kSizedAtLaunch>();
  u32 rank = blockIdx.x;
  u32 first_slab = rank * ceil_div(p.sizes.k, kSlab) / blocks;
  u32 end_slab = (rank + 1) * ceil_div(p.sizes.k, kSlab) / blocks;
  Cursor<Stages> stage{shared.stages};

  // Runs `body(first_token, first_row)`.
  __forceinline__ void for_each_tile(auto body) const {
#pragma unroll 1
    for (u32 row = blockIdx.y * kTileN; row < p.sizes.n; row += gridDim.y * kTileN) {
#pragma unroll 1
      for (u32 token = blockIdx.z * kTileM; token < p.sizes.m; token += gridDim.z * kTileM) body(token, row);
    }
  }

  // Each thread asks L2 for the start of a row, which then comes while the tensor maps do. It needs no PDL
  // wait.
  __forceinline__ void prefetch() const {
    const bool weights = threadIdx.x < kTileN;
    const u32 row = weights ? blockIdx.y * kTileN + threadIdx.x : blockIdx.z * kTileM + threadIdx.x - kTileN;
    const Operand& from = weights ? p.b : p.a;
    if (threadIdx.x < kTileN + kTileM && row < (weights ? p.sizes.n : p.sizes.m))
      prefetch_to_l2(from.data + row * from.row_bytes + first_slab * (kSlab / 2));
  }

  // One warp's whole job.
  __forceinline__ void load(bool weights) {
    for_each_tile([&](u32 first_token, u32 first_row) {
#pragma unroll 1
      for (u32 slab = first_slab; slab < end_slab; ++slab, stage.advance()) {
        stage.wait_empty();
        if (elect_one()) {
          if (weights) {
            stage->weights.load(p.weights.values, p.weights.scales, p.sizes.n, p.sizes.k, first_row, slab,
                                stage.full());
          } else {
            stage->tokens.load(p.tokens.values, p.tokens.scales, p.sizes.m, p.sizes.k, first_token, slab,
                               stage->tokens_came);
          }
        }
        __syncwarp();
      }
    });
  }

  // One warpgroup's.
  __forceinline__ void decode_tokens() {
    const u32 lane = lane_index();
    const u32 token = threadIdx.x % 128 / 32 * 8 + lane % 8;
    // The stage whose tokens the next ones replace.
    Cursor<Stages> replaced{shared.stages, (C::kStages - kDecodedSlabs) * Cursor<Stages>::kStep};
    for_each_tile([&](u32 first_token, u32 /*first_row*/) {
      const SlabReader<Decoder, kTileM / 32> reader(0, first_token % kPanelRows, p.sizes.k);
#pragma unroll 1
      for (u32 slab = first_slab; slab < end_slab; ++slab, replaced.advance()) {
        stage->tokens_came.wait(stage.parity);
        const auto coded = reader.template read<false>(stage->tokens, slab);
        replaced.wait_empty();
        auto& decoded = shared.decoded[stage.index() % kDecodedSlabs];
        coded.decode_for([&](auto decode) INGOT_INLINED {
#pragma unroll
          for (u32 i = 0; i < kTileM / 32 * 4; ++i) {
            const Pairs pairs = decode(i / 4, i % 4);
            store_fragments(&decoded[i % 4 / 2][i / 4 * 32 + token][(i % 2 * 4 + lane / 8) ^ lane % 8],
                            pairs.of[0], pairs.of[1], pairs.of[2], pairs.of[3]);
          }
        });
        fence_shared_for_tma();
        stage.publish();
      }
    });
  }

  // That of each of the first two warpgroups.
  __forceinline__ void multiply(u32 group) {
    const typename C::Epilogue epilogue(p.d, Decoder::kGain * Decoder::kGain);
    const WgmmaTile tokens(shared.decoded);
    const SlabReader<Decoder, 2> reader(group * 64, group * 64, p.sizes.k);
    for_each_tile([&](u32 first_token, u32 first_row) INGOT_INLINED {
      float sums[1][kTileM / 2] = {};
      pin(sums[0]);
      multiply_slabs(sums, reader, stage, first_slab, end_slab, tokens, [](const auto& at) {
        return at.index() % kDecodedSlabs * u32{sizeof(TokenSlab<kTileM>) / 16};
      });
      pin(sums[0]);
      exchange(sums[0]);
      add_up_and_store(epilogue, first_token, first_row + group * 64);
    });
  }

 private:
  __forceinline__ void exchange(const float (&sums)[kTileM / 2]) const {
    u32 owner = 0;
#pragma unroll
    for (u32 i = 0; i < kQuads; ++i, owner = owner + 1 == blocks ? 0 : owner + 1) {
      const auto bits = [&](u32 j) { return __float_as_uint(sums[i * 4 + j]); };
      const uint4 quad{bits(0), bits(1), bits(2), bits(3)};
      uint4& to = shared.quads[i - owner + rank][threadIdx.x];
      if (owner == rank) {
        to = quad;
      } else {
        send_to_block(owner, &to, quad, shared.received);
      }
    }
    if (blocks == 1) return;
    if (threadIdx.x == 0)
      shared.received.arrive_expecting(ceil_div(kQuads - rank, blocks) * (blocks - 1) *
                                       sizeof(shared.quads[0]));
    shared.received.acquire_from_cluster(0);
  }

  __forceinline__ void add_up_and_store(const auto& epilogue, u32 first_token, u32 first_row) const {
    const u32 row = first_row + threadIdx.x % 128 / 4;
    u32 token = first_token + rank * 8 + threadIdx.x % 4 * 2;
    u16* to = element_at(p.d, token, row);
    const u64 stride = p.d.row_bytes / 2;
#pragma unroll 1
    for (u32 i = 0; i + rank < kQuads; i += blocks, token += blocks * 8, to += blocks * 8 * stride) {
      float4 parts[kMostBlocks] = {};
#pragma unroll
      for (u32 block = 0; block < kMostBlocks; ++block) {
        if (block == 0 || block < blocks)
          parts[block] = reinterpret_cast<const float4&>(shared.quads[i + block][threadIdx.x]);
      }
      float4 sum = parts[0];
#pragma unroll
      for (u32 block = 1; block < kMostBlocks; ++block) {
        const float4& part = parts[block];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      const u32 pairs[] = {epilogue.pair(sum.x, sum.z), epilogue.pair(sum.y, sum.w)};
#pragma unroll
      for (u32 j = 0; j < 4; ++j) {
        if (token + j / 2 < p.sizes.m & row + j % 2 * 32 < p.sizes.n)
          to[j / 2 * stride + j % 2 * 32] = static_cast<u16>(pairs[j / 2] >> j % 2 * 16);
      }
    }
  }
};

}  // namespace ingot::kernels::gemm::sm90
