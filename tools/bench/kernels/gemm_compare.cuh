// Compares every element of a grouped GEMM's output with the reference, padding included.
#pragma once

#include "kernels/common/entry.cuh"
#include "tools/bench/kernels/params.h"

namespace ingot::kernels::bench {

INGOT_KERNEL(const CompareParams p) {
  Comparison own = {};
  for (u64 row = blockIdx.x; row < p.m; row += gridDim.x) {
    const bool padding = p.labels[row] < 0;
    for (u64 i = row * p.n + threadIdx.x; i < (row + 1) * p.n; i += blockDim.x) {
      if (padding) {
        own.written_padding += p.out[i] != kPoison;
        continue;
      }
      const Expected expected = p.expected[i];
      const float error = __uint_as_float(u32{p.out[i]} << 16) - expected.value;
      // Written so that NaN fails.
      own.wrong_elements +=
          !(fabsf(error) <= kValueTolerance * fabsf(expected.value) + kNormTolerance * expected.norm);
      own.squared_error += double{error} * error;
      own.squared_value += double{expected.value} * expected.value;
    }
  }
  if (own.wrong_elements != 0) atomicAdd(&p.result->wrong_elements, own.wrong_elements);
  if (own.written_padding != 0) atomicAdd(&p.result->written_padding, own.written_padding);
  atomicAdd(&p.result->squared_error, own.squared_error);
  atomicAdd(&p.result->squared_value, own.squared_value);
}

}  // namespace ingot::kernels::bench
