// Quantises rows of INPUT, an Input. A lane takes sixteen values: an NVFP4 block, or half of an MXFP4 one.
#include "kernels/common/fp4.cuh"
#include "kernels/fp4_quantize/params.h"
#include "kernels/fp4_quantize/walk.cuh"
#include "kernels/fp8_quantize/slice.cuh"

namespace ingot::kernels::fp4_quantize {

using fp8_quantize::Values;

struct Place {
  u32 row;  // m or more if the lane has nothing
  u32 slice;
};

struct Loading {
  fp8_quantize::Slice<static_cast<Input>(INPUT)> values;
  Place place;

  __forceinline__ void start(const RowParams& p, Walk& walk) {
    place = {walk.row, walk.column};
    if (place.row < p.m) values.load(p.wide, u64{place.row} * p.wide_row_stride + place.slice * kSlice);
    walk.advance();
  }
};

template <class Scale>
__forceinline__ void store_codes(const RowParams& p, Place place, const Values& values, const Scale& scale) {
  const uint2 words = {scale.quantize_eight(values.each), scale.quantize_eight(values.each + kE2M1PerWord)};
  reinterpret_cast<uint2*>(p.q + u64{place.row} * p.q_row_bytes)[place.slice] = words;
}

// The whole warp calls these two. Each returns whether this lane stored the scale of an invalid block.
__forceinline__ bool store_mxfp4(const RowParams& p, Place place, const Values& values) {
  const Mxfp4Scale scale(largest_in_block<2>(values.each));
  if (place.row >= p.m) return false;
  store_codes(p, place, values, scale);
  if (place.slice % 2 != 0) return false;
  store_fp4_scale(p.scales, p.map, place.row, place.slice / 2, scale.code());
  return scale.invalid();
}

__forceinline__ bool store_nvfp4(const RowParams& p, Place place, const Values& values, float global_scale) {
  if (place.row >= p.m) return false;
  const Nvfp4Scale scale(largest_in_block<1>(values.each), GlobalScale::of(global_scale));
  store_codes(p, place, values, scale);
  store_fp4_scale(p.scales, p.map, place.row, place.slice, scale.code());
  return scale.invalid();
}

// Two loads stay in flight while a third slice is quantised. Returns this lane's count of invalid blocks.
template <class Store>
__forceinline__ u32 quantize_slices(const RowParams& p, Walk& walk, Loading& first, Loading& second,
                                    Store store) {
  u32 invalid = 0;
  const auto finish = [&](Loading& loading) {
    const Place place = loading.place;
    const Values values = loading.values.widen();
    loading.start(p, walk);
    if (store(place, values)) ++invalid;
  };
  while (ballot(first.place.row < p.m) != 0) {
    finish(first);
    finish(second);
  }
  return invalid;
}

INGOT_KERNEL(const __grid_constant__ RowParams p, const LaunchState launch) {
  Walk walk(p.k / kSlice);
  join_stream_order(launch);
  Loading first;
  Loading second;
  first.start(p, walk);
  second.start(p, walk);
  const float given = p.global_scale != nullptr ? *p.global_scale : 1;
  clear_fp4_padding_rows(p.scales, p.map, p.m, grid_thread(), grid_threads());
  if (p.mx) {
    const auto store = [&](Place place, const Values& values) { return store_mxfp4(p, place, values); };
    count_invalid_in_warp(launch, Cause::kNotFinite, quantize_slices(p, walk, first, second, store));
    return;
  }
  const float global_scale = p.inverse_global_scale ? __frcp_rn(given) : given;
  const auto store = [&](Place place, const Values& values) {
    return store_nvfp4(p, place, values, global_scale);
  };
  count_invalid_in_warp(launch, nvfp4_cause(global_scale), quantize_slices(p, walk, first, second, store));
}

}  // namespace ingot::kernels::fp4_quantize
