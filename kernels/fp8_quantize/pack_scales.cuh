// Packs FP32 powers of two into words of UE8M0 codes, a word to a thread.
#include "kernels/common/entry.cuh"
#include "kernels/common/invalid.cuh"
#include "kernels/common/quantize.cuh"
#include "kernels/fp8_quantize/params.h"

namespace ingot::kernels::fp8_quantize {

constexpr u32 kNanCode = 255;

// NaN unless a code means exactly these bits. Zero has no code, and takes the least.
__forceinline__ u32 exact_code(u32 bits) {
  const u32 code = bits >> 23 & 0xFF;
  return __float_as_uint(from_ue8m0(code)) == bits || bits << 1 == 0 ? code : kNanCode;
}

INGOT_KERNEL(const __grid_constant__ PackParams p, const LaunchState launch) {
  join_stream_order(launch);
  const u32 words = ceil_div(p.k_blocks, kCodesPerWord);
  // Neighbouring threads write neighbouring words.
  const bool along_rows = p.packed_row_stride == 1;
  const u32 inner_size = along_rows ? p.rows : words;
  const u32 outer_size = along_rows ? words : p.rows;
  bool refused = false;

  for (u64 i = u64{blockIdx.x} * INGOT_THREADS + threadIdx.x; i < u64{p.groups} * p.rows * words;
       i += u64{gridDim.x} * INGOT_THREADS) {
    const u64 line = i / inner_size;
    const u64 group = line / outer_size;
    const u32 inner = i - line * inner_size;
    const u32 outer = line - group * outer_size;
    const u32 row = along_rows ? inner : outer;
    const u32 word = along_rows ? outer : inner;

    const u32* source =
        p.scales + group * p.scale_group_stride + u64{row / p.rows_per_scale} * p.scale_row_stride;
    u32 codes = 0;
#pragma unroll
    for (u32 byte = 0; byte < kCodesPerWord; ++byte) {
      const u32 block = word * kCodesPerWord + byte;
      const u32 code = block < p.k_blocks ? exact_code(source[u64{block} * p.scale_block_stride]) : 0;
      refused |= code == kNanCode;
      codes |= code << 8 * byte;
    }
    p.packed[group * p.packed_group_stride + u64{row} * p.packed_row_stride +
             u64{word} * p.packed_word_stride] = codes;
  }
  if (__syncthreads_or(refused) == 0 || threadIdx.x != 0) return;
  if (p.status != nullptr) atomicOr(p.status, kScaleNotPowerOfTwo);
  count_invalid(launch, Cause::kScaleNotPackable);
}

}  // namespace ingot::kernels::fp8_quantize
