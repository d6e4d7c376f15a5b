// Packs FP32 powers of two into words of UE8M0 codes, a word to a thread.
#include "kernels/common/invalid.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/fp8_quantize/params.h"
#include "kernels/fp8_quantize/walk.cuh"

namespace ingot::kernels::fp8_quantize {

constexpr u32 kNanCode = 255;

// NaN unless a code means exactly these bits. Zero has no code, and takes the least.
__forceinline__ u32 exact_code(u32 bits) {
  const u32 code = bits >> 23 & 0xFF;
  return __float_as_uint(from_ue8m0(code)) == bits || bits << 1 == 0 ? code : kNanCode;
}

// Zeros past the end of the row.
__forceinline__ uint4 load_scales(const PackParams& p, const u32* row, u32 first) {
  const u32* const from = row + u64{first} * p.scale_block_stride;
  if (p.scale_block_stride == 1 && first + kCodesPerWord <= p.k_blocks &&
      reinterpret_cast<u64>(from) % 16 == 0)
    return *reinterpret_cast<const uint4*>(from);
  const auto one = [&](u32 i) { return first + i < p.k_blocks ? from[u64{i} * p.scale_block_stride] : 0; };
  return {from[0], one(1), one(2), one(3)};
}

__forceinline__ u32 exact_codes(const uint4& bits) {
  constexpr u32 kExponent = 0x7F800000;
  if (((bits.x | bits.y | bits.z | bits.w) & ~kExponent) == 0)
    return (bits.x >> 23) + (bits.y >> 15) + (bits.z >> 7) + (bits.w << 1);
  return exact_code(bits.x) | exact_code(bits.y) << 8 | exact_code(bits.z) << 16 | exact_code(bits.w) << 24;
}

INGOT_KERNEL(const __grid_constant__ PackParams p, const LaunchState launch) {
  const u32 words = ceil_div(p.k_blocks, kCodesPerWord);
  const u32 rows = packing_rows(p.rows, p.rows_per_scale);
  // Neighbouring threads write neighbouring words.
  const bool along_rows = p.packed_row_stride == 1;
  Walk<2> walk({along_rows ? rows : words, along_rows ? words : rows});
  join_stream_order(launch);
  bool refused = false;

#pragma unroll 1
  for (; walk.at[2] < p.groups; walk.advance()) {
    const u32 row = along_rows ? walk.at[0] : walk.at[1];
    const u32 word = along_rows ? walk.at[1] : walk.at[0];
    const u32 source_row = p.rows_per_scale == 1 ? row : row / kCopyDistance;
    const u32* const source =
        p.scales + walk.at[2] * p.scale_group_stride + u64{source_row} * p.scale_row_stride;
    const u32 codes = exact_codes(load_scales(p, source, word * kCodesPerWord));
    // Only kNanCode has its top bit set and carries into it.
    refused |= (((codes & 0x7F7F7F7F) + 0x01010101) & codes & 0x80808080) != 0;
    u32* const packed = p.packed + walk.at[2] * p.packed_group_stride + u64{word} * p.packed_word_stride;
    const u32 top = source_row * p.rows_per_scale;
    const u32 end = min(top + p.rows_per_scale, p.rows);
#pragma unroll 1
    for (u32 to = p.rows_per_scale == 1 ? row : top + row % kCopyDistance; to < end; to += kCopyDistance)
      packed[u64{to} * p.packed_row_stride] = codes;
  }
  if (__syncthreads_or(refused) == 0 || threadIdx.x != 0) return;
  if (p.status != nullptr) atomicOr(p.status, kScaleNotPowerOfTwo);
  count_invalid(launch, Cause::kScaleNotPackable);
}

}  // namespace ingot::kernels::fp8_quantize
