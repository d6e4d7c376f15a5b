// The labels that a mixture-of-experts router would produce.
#pragma once

#include <cstdint>
#include <vector>

#include "ingot/grouped_fp8_gemm.h"

namespace ingot::bench {

struct GemmShape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t groups = 0;
  std::int64_t alignment = 128;
  std::int64_t valid_rows = 0;
  bool hinted = true;  // whether the call is told valid_rows
  ScaleFormat scale_format = ScaleFormat::fp32;
  GroupLayout layout = GroupLayout::contiguous;
  Epilogue epilogue = Epilogue::none;
  bool batch_invariant = false;
};

// Runs of these lengths, one for each expert in order, each padded to the alignment, then padding up to m.
std::vector<std::int32_t> contiguous_labels(const std::vector<std::int64_t>& rows_per_expert,
                                            std::int64_t alignment, std::int64_t m);

// The expert of each slot, where each token picks `top_k` distinct ones, uniformly. With `skewed`, an
// expert's chance is in proportion to its rank to the power of -0.7.
std::vector<std::size_t> draw_experts(std::size_t slots, std::size_t experts, std::size_t top_k,
                                      std::uint64_t seed, bool skewed);

// As draw_experts(), with the largest top-k up to 10 that divides valid_rows. If the experts' runs overflow
// m, or a group's rows, the rows are spread evenly instead. Each row gets a label, whatever the layout.
std::vector<std::int32_t> random_labels(const GemmShape& shape, std::uint64_t seed, bool skewed = false);

// What m_indices holds in that layout, for labels that it can express.
std::vector<std::int32_t> indices_of(const std::vector<std::int32_t>& labels, GroupLayout layout,
                                     std::int64_t groups);

}  // namespace ingot::bench
