// Compares every element of a GEMM's output with a reference whose rows and columns repeat, padding included.
#pragma once

#include "kernels/common/entry.cuh"
#include "tools/bench/kernels/params.h"

namespace ingot::kernels::bench {

__forceinline__ float sixteen_bit_value(bool fp16, u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return fp16 ? value : __uint_as_float(u32{bits} << 16);
}

INGOT_KERNEL(const CompareParams p) {
  Comparison own = {};
  // The guard counts as one more row of padding.
  for (u64 row = blockIdx.x; row <= p.m; row += gridDim.x) {
    const i32 label = row == p.m ? -1 : p.labels != nullptr ? p.labels[row] : 0;
    const Expected* const of_row = p.expected + row % p.row_period * p.column_period;
    const auto first = static_cast<u32>(label < 0 ? 0 : u64{p.n} * label % p.column_period);
    for (u32 column = threadIdx.x; column < (row == p.m ? kGuardElements : p.n); column += blockDim.x) {
      const u16 bits = p.out[row * p.n + column];
      if (label < 0) {
        own.written_padding += bits != kPoison;
        continue;
      }
      const Expected expected = of_row[(first + column) % p.column_period];
      const double error = sixteen_bit_value(p.fp16, bits) - expected.value;
      // Written so that NaN fails.
      own.wrong_elements += !(fabs(error) <= expected.tolerance);
      own.squared_error += error * error;
      own.squared_value += expected.value * expected.value;
    }
  }
  if (own.wrong_elements != 0) atomicAdd(&p.result->wrong_elements, own.wrong_elements);
  if (own.written_padding != 0) atomicAdd(&p.result->written_padding, own.written_padding);
  atomicAdd(&p.result->squared_error, own.squared_error);
  atomicAdd(&p.result->squared_value, own.squared_value);
}

}  // namespace ingot::kernels::bench
