// The labels that a mixture-of-experts router would produce.
#pragma once

#include <cstdint>
#include <vector>

namespace ingot::bench {

struct GemmShape {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t groups = 0;
  std::int64_t alignment = 128;
  std::int64_t valid_rows = 0;
  bool hinted = true;  // whether the call is told valid_rows
};

// Runs of these lengths, one for each expert in order, each padded to the alignment, then padding up to m.
std::vector<std::int32_t> contiguous_labels(const std::vector<std::int64_t>& rows_per_expert,
                                            std::int64_t alignment, std::int64_t m);

// Each token picks distinct experts uniformly: the largest number up to 10 that divides valid_rows. If
// their runs overflow m, the rows are spread evenly over its segments instead.
std::vector<std::int32_t> random_labels(const GemmShape& shape, std::uint64_t seed);

}  // namespace ingot::bench
