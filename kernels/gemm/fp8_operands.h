// What the parameter structs of FP8 products are made of. Host and device both compile this file.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::gemm {

// One scale covers this many elements along K, and this many weight rows.
constexpr u32 kScaleBlock = 128;

// The box of the output's tensor map: one warp's rows by one swizzle span.
constexpr u32 kStoreRows = 16;
constexpr u32 kStoreColumns = 64;

// Bits of the status word.
constexpr u32 kLabelOutOfRange = 1;
constexpr u32 kLabelMisplaced = 2;

// Along which index the activations' scales come in runs of four that are aligned to 16 bytes.
enum class ScaleRuns : u32 { kNone, kAlongM, kAlongK };

// What `labels` holds: each row's expert id, each expert's count of rows, or each expert's first row.
enum class Layout : u32 { kContiguous, kMasked, kIndptr };

// Where A has one row for each token, and not one for each row of the product. The scales are not gathered.
struct Gather {
  const u32* rows;  // the row of A for each row of the product; null if they are the same
  const u8* a;      // dense
  u32 k;
};

// Only a gated product, which is a layer's first, has the code to gather.
template <class Config>
constexpr const u32* gathered_rows(const auto& p) {
  if constexpr (Config::Epilogue::kGated) return p.gather.rows;
  return nullptr;
}

// An array of scale words: FP32, or four UE8M0 codes each.
template <class Word>
struct ScaleArray {
  Word* words;
  // For the rows of A and D this is 0 but in the masked layout, where it makes up for a row's index
  // counting the rows of earlier groups.
  i64 expert_stride;
  u32 row_stride;  // for B, of 128 rows
  u32 word_stride;

  constexpr Word* row(u32 expert, u32 index) const {
    return words + (expert * expert_stride + static_cast<i64>(u64{index} * row_stride));
  }
};

}  // namespace ingot::kernels::gemm
