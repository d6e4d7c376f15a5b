// What the host passes to every sampling program.
#pragma once

#include "kernels/common/element.h"

namespace ingot::kernels::sampling {

enum class Result : u32 { token, probabilities, masked_logits };

template <class T>
struct Setting {
  const T* per_row;  // null if all rows share one value
  T shared;

  [[nodiscard]] constexpr T of(u32 row) const { return per_row != nullptr ? per_row[row] : shared; }
};

// A seed or an offset: `value`, or what `words` holds, with a stride of 0 or 1 for each output.
struct RandomWord {
  const u64* words;
  u64 value;
  u32 stride;

  [[nodiscard]] constexpr u64 of(u32 output) const {
    return words != nullptr ? words[u64{output} * stride] : value;
  }
};

// Of chain speculative sampling, whose input is the target rows, and whose outputs are requests.
struct Drafts {
  const u8* rows;
  u64 row_bytes;
  const i32* tokens;
  u32 count;
  i32* emitted;
  i32* accepted;
};

struct Params {
  const u8* input;
  u64 input_row_bytes;
  Element input_type;
  u32 input_rows;
  u32 vocabulary;
  u32 outputs;
  Result result;
  u8* valid;

  Setting<float> temperature;
  Setting<i32> top_k;
  Setting<float> top_p;
  Setting<float> min_p;
  bool joint;

  bool wide_ids;  // indices and tokens have 64 bits
  bool settings_per_token;
  bool tolerate_spoilt_rows;
  const void* indices;
  void* tokens;
  float* log_probabilities;
  RandomWord seed;
  RandomWord offset;
  u64* advanced_offsets;

  u8* output;
  u64 output_row_bytes;
  Element output_type;

  Drafts drafts;
};

}  // namespace ingot::kernels::sampling
