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
    u32 bits[kCodesPerWord];
#pragma unroll
    for (u32 byte = 0; byte < kCodesPerWord; ++byte) {
      const u32 block = word * kCodesPerWord + byte;
      bits[byte] = block < p.k_blocks ? source[u64{block} * p.scale_block_stride] : 0;
    }
    u32 codes = 0;
#pragma unroll
    for (u32 byte = 0; byte < kCodesPerWord; ++byte) {
      const u32 code = exact_code(bits[byte]);
      refused |= code == kNanCode;
      codes |= code << 8 * byte;
    }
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
