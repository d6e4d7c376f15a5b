// Quantises rows of INPUT, an Input. A lane takes sixteen values: an NVFP4 block, or half of an MX one.
#include "kernels/common/fp4.cuh"
#include "kernels/fp4_quantize/params.h"
#include "kernels/fp4_quantize/strips.cuh"
#include "kernels/fp8_quantize/slice.cuh"

namespace ingot::kernels::fp4_quantize {

using Slice = fp8_quantize::Slice<static_cast<Input>(INPUT)>;

class Mxfp8Scale {
 public:
  // 448 is 1.75 * 2^8, so a fraction above three quarters carries into the next exponent.
  __forceinline__ explicit Mxfp8Scale(float largest)
      : code_(largest <= kLargestFinite ? max((__float_as_uint(largest) + 0x1FFFFF) >> 23, 8U) - 8 : kNan) {}

  [[nodiscard]] __forceinline__ u32 code() const { return code_; }
  [[nodiscard]] __forceinline__ bool invalid() const { return code_ == kNan; }

  [[nodiscard]] __forceinline__ u32 quantize_four(const float* values) const {
    // As in NVFP4, a block with the least scale is zeros.
    const float inverse = code_ == 0 ? 0 : from_ue8m0(invalid() ? kNan : 254 - code_);
    const auto two = [&](u32 i) { return pack_e4m3(values[i] * inverse, values[i + 1] * inverse); };
    return two(0) | two(2) << 16;
  }

 private:
  static constexpr u32 kNan = 0xFF;

  u32 code_;
};

template <class Scale>
__forceinline__ void store_codes(u8* row, u32 slice, const float* values, const Scale& scale) {
  reinterpret_cast<uint2*>(row)[slice] = {scale.quantize_eight(values),
                                          scale.quantize_eight(values + kE2M1PerWord)};
}

__forceinline__ void store_codes(u8* row, u32 slice, const float* values, const Mxfp8Scale& scale) {
  const auto four = [&](u32 i) { return scale.quantize_four(values + i); };
  reinterpret_cast<uint4*>(row)[slice] = {four(0), four(4), four(8), four(12)};
}

// Past the last row, the slice stays as it is.
__forceinline__ void load_slice(const RowParams& p, const Strip& strip, Slice& slice) {
  if (strip.row < p.m) slice.load(p.wide, u64{strip.row} * p.wide_row_stride + strip.column * kSlice);
}

// As largest_in_block(), but 16-bit values go in pairs.
template <u32 kLanes>
__forceinline__ float largest_of(const Slice& slice) {
  if constexpr (Slice::kElementBytes == 2) {
    const auto larger = [](u32 x, u32 y) {
      if constexpr (static_cast<Input>(INPUT) == Input::kFp16) {
        asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
      } else {
        asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
      }
      return x;
    };
    const auto of_four = [&](const uint4& v) { return larger(larger(v.x, v.y), larger(v.z, v.w)); };
    float both[2];
    Slice::widen_word(larger(of_four(slice.vectors[0]), of_four(slice.vectors[1])), both);
    return largest_in_block<kLanes>(both);
  } else {
    return largest_in_block<kLanes>(slice.widen().each);
  }
}

// kLanes share a scale, which is made of their amax and `rest`. The next slice is in flight while one is
// quantised. Returns this lane's count of invalid blocks.
template <class Scale, u32 kLanes, class... Rest>
__forceinline__ u32 quantize_slices(const RowParams& p, Strip strip, Slice next, Rest... rest) {
  u32 invalid = 0;
#pragma unroll 1
  for (;; load_slice(p, strip, next)) {
#pragma unroll 1
    while (kLanes == 1 ? strip.row < p.m : ballot(strip.row < p.m) != 0) {
      const u32 row = strip.row;
      fp8_quantize::Values values = next.widen();
      // Widening first frees the registers that the next load fills.
#pragma unroll
      for (float& value : values.each) asm volatile("" : "+f"(value));
      const float largest = largest_of<kLanes>(next);
      strip.row += strip.step;
      load_slice(p, strip, next);
      if (row >= p.m) continue;
      const Scale scale(largest, rest...);
      store_codes(p.q + u64{row} * p.q_row_bytes, strip.column, values.each, scale);
      if (strip.column % kLanes != 0) continue;
      store_fp4_scale(p.scales, p.map, row, strip.column / kLanes, scale.code());
      if (scale.invalid()) ++invalid;
    }
    if (!strip.next()) return invalid;
  }
}

INGOT_KERNEL(const __grid_constant__ RowParams p, const LaunchState launch) {
  const Strip strip{p.k / kSlice};
  join_stream_order(launch);
  Slice first;
  load_slice(p, strip, first);
  const float given = p.global_scale != nullptr ? *p.global_scale : 1;
  clear_fp4_padding_rows(p.scales, p.map, p.m, fp8_quantize::grid_thread(), fp8_quantize::grid_threads());
  if (p.format == Format::kNvfp4) {
    const float global_scale = p.inverse_global_scale ? __frcp_rn(given) : given;
    const u32 invalid = quantize_slices<Nvfp4Scale, 1>(p, strip, first, GlobalScale::of(global_scale));
    count_invalid_in_warp(launch, nvfp4_cause(global_scale), invalid);
  } else {
    const u32 invalid = p.format == Format::kMxfp4 ? quantize_slices<Mxfp4Scale, 2>(p, strip, first)
                                                   : quantize_slices<Mxfp8Scale, 2>(p, strip, first);
    count_invalid_in_warp(launch, Cause::kNotFinite, invalid);
  }
}

}  // namespace ingot::kernels::fp4_quantize
