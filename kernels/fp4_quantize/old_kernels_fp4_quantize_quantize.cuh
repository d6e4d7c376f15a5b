// Quantises rows of INPUT, an Input. A lane takes sixteen values: an NVFP4 block, or half of an MX one.
#include "kernels/fp4_quantize/old_kernels_common_fp4.cuh"
#include "kernels/fp4_quantize/params.h"
#include "kernels/fp8_quantize/slice.cuh"
#include "kernels/fp8_quantize/walk.cuh"

namespace ingot::kernels::fp4_quantize {

using Slice = fp8_quantize::Slice<static_cast<Input>(INPUT)>;
using fp8_quantize::Walk;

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

__forceinline__ Slice load_slice(const RowParams& p, const Walk<1>& walk) {
  Slice slice;
  if (walk.at[1] < p.m) slice.load(p.wide, u64{walk.at[1]} * p.wide_row_stride + walk.at[0] * kSlice);
  return slice;
}

// kLanes share a scale, which is made of their amax and `rest`. The next slice is in flight while one is
// quantised. Returns this lane's count of invalid blocks.
template <class Scale, u32 kLanes, class... Rest>
__forceinline__ u32 quantize_slices(const RowParams& p, Walk<1> walk, Slice next, Rest... rest) {
  u32 invalid = 0;
#pragma unroll 1
  while (ballot(walk.at[1] < p.m) != 0) {
    const u32 slice = walk.at[0];
    const u32 row = walk.at[1];
    const fp8_quantize::Values values = next.widen();
    walk.advance();
    next = load_slice(p, walk);
    const Scale scale(largest_in_block<kLanes>(values.each), rest...);
    if (row >= p.m) continue;
    store_codes(p.q + u64{row} * p.q_row_bytes, slice, values.each, scale);
    if (slice % kLanes != 0) continue;
    store_fp4_scale(p.scales, p.map, row, slice / kLanes, scale.code());
    if (scale.invalid()) ++invalid;
  }
  return invalid;
}

INGOT_KERNEL(const __grid_constant__ RowParams p, const LaunchState launch) {
  const Walk<1> walk({p.k / kSlice});
  join_stream_order(launch);
  const Slice first = load_slice(p, walk);
  const float given = p.global_scale != nullptr ? *p.global_scale : 1;
  clear_fp4_padding_rows(p.scales, p.map, p.m, fp8_quantize::grid_thread(), fp8_quantize::grid_threads());
  if (p.format == Format::kNvfp4) {
    const float global_scale = p.inverse_global_scale ? __frcp_rn(given) : given;
    const u32 invalid = quantize_slices<Nvfp4Scale, 1>(p, walk, first, GlobalScale::of(global_scale));
    count_invalid_in_warp(launch, nvfp4_cause(global_scale), invalid);
  } else {
    const u32 invalid = p.format == Format::kMxfp4 ? quantize_slices<Mxfp4Scale, 2>(p, walk, first)
                                                   : quantize_slices<Mxfp8Scale, 2>(p, walk, first);
    count_invalid_in_warp(launch, Cause::kNotFinite, invalid);
  }
}

}  // namespace ingot::kernels::fp4_quantize
