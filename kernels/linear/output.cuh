// Writes a dense layer's results, two neighbouring columns at a time.
#pragma once

#include "kernels/common/floats.cuh"
#include "kernels/common/halves.cuh"
#include "kernels/linear/params.h"

namespace ingot::kernels::linear {

template <bool kFp16>
__forceinline__ float2 biases_at(const Output& out, u32 column) {
  const auto at = [&](u32 index) {
    const bool given = out.bias != nullptr && index < out.n;
    return given ? load_element(out.bias, kFp16 ? Element::fp16 : Element::bf16, index) : 0;
  };
  return {at(column), at(column + 1)};
}

// The column is even.
template <bool kFp16>
__forceinline__ void store_pair(const Output& out, u32 row, u32 column, float2 values) {
  if (row >= out.m || column >= out.n) return;
  u8* const first = out.rows + row * out.row_bytes;
  const u32 pair = pack_pair(kFp16, values.x, values.y);
  const auto each = [&]<class T>(T low, T high) {
    reinterpret_cast<T*>(first)[column] = low;
    if (column + 1 < out.n) reinterpret_cast<T*>(first)[column + 1] = high;
  };
  if (out.in_pairs) {
    reinterpret_cast<u32*>(first)[column / 2] = pair;
  } else if (out.in_fp32) {
    each(values.x, values.y);
  } else {
    each(static_cast<u16>(pair), static_cast<u16>(pair >> 16));
  }
}

}  // namespace ingot::kernels::linear
