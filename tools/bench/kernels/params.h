// The arguments of the benchmark's own kernels.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::bench {

struct ReadParams {
  const void* data;
  u64 bytes;
  u32* sink;
};

struct AuditParams {
  u32* got;
  const u32* wanted;
  const u32* replacement;  // null means poison
  u32 words;
  u32 delay_ns;
  u32* differences;
};

// Of one element of an output.
struct Expected {
  double value;
  double tolerance;
};

// What the output holds before a call: a NaN that no conversion produces.
constexpr u16 kPoison = 0xFFFF;
// These follow the output, and must keep their poison.
constexpr u32 kGuardElements = 4096;

struct Comparison {
  u64 wrong_elements;
  u64 written_padding;
  double squared_error;
  double squared_value;
};

struct CompareParams {
  const u16* out;
  const Expected* expected;  // [row_period, column_period]
  const i32* labels;         // optional
  Comparison* result;
  u32 m;
  u32 n;
  u32 row_period;
  u32 column_period;
  bool fp16;  // or else BF16
};

}  // namespace ingot::kernels::bench
