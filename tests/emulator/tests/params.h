// The arguments of the kernels in this folder. Host and device both compile this file.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::emulator_test {

struct ExchangeParams {
  u32* words;  // one for each thread
};

// A pair's tile, and the length of K that a stage holds.
constexpr u32 kPairRows = 256;
constexpr u32 kPairColumns = 128;
constexpr u32 kPairStageK = 128;

// d[m, kPairColumns] = a[m, k] * b[kPairColumns, k]^T, in E4M3.
struct PairParams {
  TensorMap a;  // in boxes of half a tile's rows
  TensorMap b;  // and of half its columns
  float* d;
  u32 m;
  u32 k;
};

}  // namespace ingot::kernels::emulator_test
