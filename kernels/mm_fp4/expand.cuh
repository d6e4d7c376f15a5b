// An operand to 16-bit values: in the order of its rows, or in that in which the Hopper programs decode
// weights. A quad of lanes takes a slab, as it does there, and shared memory puts a warp's stores side by
// side.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/gemm/weights/fp4_decoder.cuh"
#include "kernels/mm_fp4/params.h"

namespace ingot::kernels::mm_fp4 {

constexpr u32 kPieces = kSlab / 8;

struct Shared {
  uint4 slabs[INGOT_THREADS / 32][8][kPieces + 1];
};

// A lane's 32 values, of which `left` are before the end of the row. The rest become zeros.
struct Quarter {
  u32 row;
  u32 first;
  i32 left;
};

template <bool kMx, bool kFp16>
__forceinline__ void decode_all(const uint4& codes, u32 scale_codes, gemm::Pairs (&pairs)[4]) {
  using Decode = gemm::Fp4Decoder<kMx, kFp16>;
  const u32 scales = Decode::scales(scale_codes & Decode::live_codes(32), codes);
#pragma unroll
  for (u32 i = 0; i < 4; ++i)
    pairs[i] = Decode::with_gain(Decode::decode(gemm::word_of(codes, i), scales, i));
}

__forceinline__ void read_fp4(const ExpandParams& p, const Quarter& at, gemm::Pairs (&pairs)[4]) {
  const uint2* halves =
      reinterpret_cast<const uint2*>(p.from.data + at.row * p.from.row_bytes + at.first / 2);
  const u8* scales = p.from.scales + p.from.map.offset(at.row, at.first / fp4_block(p.mx));
  const uint2 low = at.left > 0 ? halves[0] : uint2{};
  const uint2 high = at.left > 16 ? halves[1] : uint2{};
  const u32 first_scale = at.left > 0 ? scales[0] : 0;
  const u32 second_scale = at.left > 16 && !p.mx ? scales[1] : 0;
  const uint4 codes{low.x, low.y, high.x, high.y};
  const u32 both = second_scale << 8 | first_scale;
  if (p.mx)
    return p.fp16 ? decode_all<true, true>(codes, both, pairs) : decode_all<true, false>(codes, both, pairs);
  return p.fp16 ? decode_all<false, true>(codes, both, pairs) : decode_all<false, false>(codes, both, pairs);
}

__forceinline__ void read_16_bits(const ExpandParams& p, const Quarter& at, gemm::Pairs (&pairs)[4]) {
  const uint4* pieces =
      reinterpret_cast<const uint4*>(p.from.data + at.row * p.from.row_bytes) + at.first / 8;
  uint4 read[4];
#pragma unroll
  for (i32 i = 0; i < 4; ++i) read[i] = at.left > i * 8 ? pieces[i] : uint4{};
#pragma unroll
  for (u32 i = 0; i < 4; ++i) pairs[i] = gemm::pairs_from_row_order(read[i]);
}

// Eight slabs, counted through all of the rows.
__forceinline__ void expand_slabs(const ExpandParams& p, u32 first_slab, u32 row_slabs) {
  const u32 lane = lane_index();
  const u32 row = (first_slab + lane / 4) / row_slabs;
  const u32 start = (first_slab + lane / 4 - row * row_slabs) * kSlab;
  const Quarter at{row, start + lane % 4 * 32,
                   row < p.rows ? static_cast<i32>(p.k - start - lane % 4 * 32) : 0};
  gemm::Pairs pairs[4];
  if (p.from.scales != nullptr) {
    read_fp4(p, at, pairs);
  } else {
    read_16_bits(p, at, pairs);
  }

  auto& slabs = shared_memory<Shared>().slabs[threadIdx.x / 32];
  __syncwarp();
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    if (p.for_registers) {
      store_fragments(&slabs[lane % 8][i * 4 + lane / 8], pairs[i].of[0], pairs[i].of[1], pairs[i].of[2],
                      pairs[i].of[3]);
    } else {
      slabs[lane / 4][lane % 4 * 4 + i] = gemm::row_order(pairs[i]);
    }
  }
  __syncwarp();
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    const u32 slab = i * 2 + lane / kPieces;
    const u32 to_row = from_lane(row, slab * 4);
    const u32 byte = from_lane(start, slab * 4) * 2 + lane % kPieces * 16;
    if (to_row < p.rows && byte < p.to_row_bytes)
      *reinterpret_cast<uint4*>(p.to + to_row * p.to_row_bytes + byte) = slabs[slab][lane % kPieces];
  }
}

INGOT_KERNEL(const __grid_constant__ ExpandParams p, const LaunchState launch) {
  join_stream_order(launch);
  const u32 thread = blockIdx.x * INGOT_THREADS + threadIdx.x;
  const u32 threads = gridDim.x * INGOT_THREADS;
  const u32 row_slabs = ceil_div(p.k, kSlab);
#pragma unroll 1
  for (u32 slab = thread / 32 * 8; slab < p.rows * row_slabs; slab += threads / 4)
    expand_slabs(p, slab, row_slabs);
#pragma unroll 1
  for (u32 i = thread; i < p.cleared_words; i += threads) p.cleared[i] = 0;
}

}  // namespace ingot::kernels::mm_fp4
