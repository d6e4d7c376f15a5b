// What the host passes to the programs of a server's step.
#pragma once

#include "kernels/sampling/params.h"

namespace ingot::kernels::sampling {

enum class Logprobs : u32 { temperature, raw, processed };

template <class T>
struct Table {
  const T* data;
  u64 stride;

  [[nodiscard]] constexpr const T* row(u32 index) const {
    return data != nullptr ? data + index * stride : nullptr;
  }
};

// The lists are dense, so their strides are their lengths.
struct Edits {
  Table<i32> bitmask;
  Table<i32> banned_tokens;

  const i32* slots;
  u32 slot_count;
  bool bias_last;
  Table<i32> bias_tokens;
  Table<float> biases;
  Table<i32> output_counts;
  Table<i32> prompt_mask;
  Setting<float> repetition;
  Setting<float> frequency;
  Setting<float> presence;
};

// Each has a value for each place of each request's tokens, or is null.
struct Reports {
  Logprobs mode;
  u32 top_count;
  i32* source_rows;
  i32* ranks;
  i32* top_tokens;
  float* top_log_probabilities;
};

constexpr u32 kMostDrafts = 32;
constexpr u32 kMostTop = 20;

// In `common`, the outputs are requests, and drafts.count is the most that one may accept.
struct StepParams {
  Params common;
  Edits edits;
  Reports reports;

  const i32* row_offsets;
  u32 rows_each;  // if there are no offsets
  const i32* first_child;
  const i32* next_sibling;
  Element draft_type;
  bool min_p_first;
};

}  // namespace ingot::kernels::sampling
