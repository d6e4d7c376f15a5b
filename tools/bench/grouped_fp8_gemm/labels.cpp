#include "tools/bench/grouped_fp8_gemm/labels.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "kernels/common/types.h"
#include "runtime/base/error.h"

namespace ingot::bench {
namespace {

using kernels::ceil_div;

constexpr std::int64_t kMostExpertsPerToken = 10;
constexpr double kSkew = 0.7;

std::size_t experts_per_token(const GemmShape& shape, std::int64_t most) {
  std::int64_t top_k = std::clamp<std::int64_t>(most, 1, kMostExpertsPerToken);
  while (shape.valid_rows % top_k != 0) --top_k;
  return static_cast<std::size_t>(top_k);
}

std::vector<std::size_t> draw_skewed(std::size_t slots, std::size_t experts, std::size_t top_k,
                                     std::mt19937_64& random) {
  std::vector<double> chances(experts);
  for (std::size_t rank = 0; rank < experts; ++rank) chances[rank] = std::pow(rank + 1, -kSkew);
  std::ranges::shuffle(chances, random);
  std::discrete_distribution<std::size_t> draw(chances.begin(), chances.end());
  std::vector<std::size_t> drawn;
  while (drawn.size() < slots) {
    std::set<std::size_t> of_token;
    while (of_token.size() < std::min(top_k, slots - drawn.size())) of_token.insert(draw(random));
    drawn.insert(drawn.end(), of_token.begin(), of_token.end());
  }
  return drawn;
}

std::int64_t rows_spanned(const std::vector<std::int64_t>& rows_per_expert, std::int64_t alignment) {
  std::int64_t end = 0;
  for (const std::int64_t rows : rows_per_expert) {
    if (rows > 0) end = ceil_div(end, alignment) * alignment + rows;
  }
  return end;
}

std::vector<std::int32_t> spread_labels(const GemmShape& shape) {
  std::vector<std::int32_t> labels(static_cast<std::size_t>(shape.m), -1);
  const std::int64_t segments = ceil_div(shape.m, shape.alignment);
  std::int64_t left = shape.valid_rows;
  for (std::int64_t offset = 0; left > 0; ++offset) {
    for (std::int64_t row = offset; row < shape.m && left > 0; row += shape.alignment, --left) {
      labels[static_cast<std::size_t>(row)] =
          static_cast<std::int32_t>(row / shape.alignment * shape.groups / segments);
    }
  }
  return labels;
}

std::vector<std::int32_t> masked_labels(const GemmShape& shape, const std::vector<std::int64_t>& drawn) {
  const std::int64_t capacity = shape.m / shape.groups;
  const bool fits = *std::max_element(drawn.begin(), drawn.end()) <= capacity;
  std::vector<std::int32_t> labels(static_cast<std::size_t>(shape.m), -1);
  for (std::int32_t expert = 0; expert < shape.groups; ++expert) {
    std::fill_n(labels.begin() + expert * capacity,
                fits ? drawn[static_cast<std::size_t>(expert)] : (shape.valid_rows + expert) / shape.groups,
                expert);
  }
  return labels;
}

}  // namespace

std::vector<std::size_t> draw_experts(std::size_t slots, std::size_t experts, std::size_t top_k,
                                      std::uint64_t seed, bool skewed) {
  std::mt19937_64 random(seed);
  if (skewed) return draw_skewed(slots, experts, top_k, random);
  std::vector<std::size_t> deck(experts);
  std::iota(deck.begin(), deck.end(), 0);
  std::vector<std::size_t> drawn(slots);
  for (std::size_t slot = 0; slot < slots; ++slot) {
    // One step of a shuffle that starts again with each token.
    const std::size_t pick = slot % top_k;
    std::swap(deck[pick], deck[pick + random() % (experts - pick)]);
    drawn[slot] = deck[pick];
  }
  return drawn;
}

std::vector<std::int32_t> indices_of(const std::vector<std::int32_t>& labels, GroupLayout layout,
                                     std::int64_t groups) {
  if (layout == GroupLayout::contiguous) return labels;
  std::vector<std::int32_t> counts(static_cast<std::size_t>(groups));
  for (const std::int32_t label : labels) {
    if (label >= 0) ++counts[static_cast<std::size_t>(label)];
  }
  if (layout == GroupLayout::masked) return counts;
  const auto first_live =
      std::find_if(labels.begin(), labels.end(), [](std::int32_t label) { return label >= 0; });
  counts.insert(counts.begin(), static_cast<std::int32_t>(first_live - labels.begin()));
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  return counts;
}

std::vector<std::int32_t> contiguous_labels(const std::vector<std::int64_t>& rows_per_expert,
                                            std::int64_t alignment, std::int64_t m) {
  if (rows_spanned(rows_per_expert, alignment) > m) refuse("m", "is too small for the experts' rows");
  std::vector<std::int32_t> labels(static_cast<std::size_t>(m), -1);
  std::int64_t start = 0;
  std::int32_t expert = 0;
  for (const std::int64_t rows : rows_per_expert) {
    if (rows > 0) std::fill_n(labels.begin() + start, rows, expert);
    start += ceil_div(rows, alignment) * alignment;
    ++expert;
  }
  return labels;
}

std::vector<std::int32_t> random_labels(const GemmShape& shape, std::uint64_t seed, bool skewed) {
  if (shape.valid_rows > shape.m) {
    refuse("valid_rows", "must be at most m, {}, not {}", shape.m, shape.valid_rows);
  }
  // A token that took every expert would leave no skew.
  const std::size_t top_k = experts_per_token(shape, skewed ? shape.groups / 4 : shape.groups);
  std::vector<std::int64_t> rows(static_cast<std::size_t>(shape.groups));
  for (const std::size_t expert :
       draw_experts(static_cast<std::size_t>(shape.valid_rows), rows.size(), top_k, seed, skewed))
    ++rows[expert];
  if (shape.layout == GroupLayout::indptr) return contiguous_labels(rows, 1, shape.m);
  if (shape.layout == GroupLayout::masked) return masked_labels(shape, rows);
  return rows_spanned(rows, shape.alignment) <= shape.m ? contiguous_labels(rows, shape.alignment, shape.m)
                                                        : spread_labels(shape);
}

}  // namespace ingot::bench
