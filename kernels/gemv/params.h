// The operands of a product with a few tokens, which is bound by reading its weights. Host and device both
// compile this file.
//
// A fragment is the 16 rows of weights that one MMA takes: for each lane an upper and a lower row, which are
// a gate and its up row or else neighbours. A step is the 4 KiB of its codes that a warp takes at a time.
#pragma once

#include "kernels/gemm/packed_operands.h"

namespace ingot::kernels::gemv {

// Two warps keep a scheduler busy, and more would only repeat the set-up.
constexpr u32 kWarps = 8;
constexpr u32 kMostTokens = 8;
constexpr u32 kMostStages = 4;
// The most that a block takes at a time.
constexpr u32 kRoundSteps = kWarps * 32;
constexpr u32 kRoundUnits = 32;

// A stage has a step's codes, then two words for each row, and then any sets of packed scales.
constexpr u32 kStepBytes = 4096;
constexpr u32 kWordsBytes = 128;
constexpr u32 kSetBytes = 256;
// A warp's sums of one fragment for one token.
constexpr u32 kPartialBytes = 64;

// Weights as a checkpoint has them.
struct RowMajor {
  const u8* scales;
  u32 scale_row_bytes;
  u32 scale_word_bytes;
  u32 scale_row_shift;
  u32 row_bytes;
  u32 upper_step;    // in rows, between one lane's upper row and the next: 1 with a gate, and else 2
  u32 lower_offset;  // likewise, from an upper row to its lower one
  bool ue8m0;
};

struct Matrix {
  const u8* weights;
  u64 expert_bytes;
  u64 expert_word_bytes;
  u32 fragments;  // 0 if there is no such matrix
  u32 steps;
  RowMajor row_major;
  gemm::PackedLayout packed;
  u32 step_chunks;  // if it is packed
};

// Of a step's codes, and of the words of its first row.
struct Place {
  const u8* codes;
  const u8* words;
};

// The rows that a matrix multiplies, which a block holds in shared memory.
struct Input {
  const u8* rows;
  const u32* scales;  // if they are in E4M3 already
  u64 stride_bytes;
  u32 columns;
  u32 count;
  u32 offset;      // in shared memory
  u32 pieces;      // of 16 columns in a row there, with its zeros
  u32 step_pitch;  // which leaves room for the scale after each 128 quantised columns
  u32 pitch;
};

struct Product {
  Matrix matrix;
  Input input;
};

// Where the rest lies in shared memory.
struct Pool {
  u32 tokens;
  u32 partials;
  u32 ring;
  u32 stages;  // of each warp
  u32 stage_bytes;
};

}  // namespace ingot::kernels::gemv
