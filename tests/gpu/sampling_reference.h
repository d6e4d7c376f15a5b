// Sampling on the host, by sorting and in double precision, independently of any kernel.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ingot::test::sampling {

struct Filters {
  float temperature = 1;
  std::int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
};

// The probability of each token after the filters, for a row that has mass and a temperature above 0.
std::vector<double> filtered(std::span<const float> row, bool logits, const Filters& filters, bool joint);

// The first token at which the running sum exceeds the point.
std::size_t token_at(std::span<const double> probabilities, double point);

// Pearson's statistic as a standard normal deviate (Wilson and Hilferty). It is infinite if an impossible
// token was drawn. Tokens that are expected less than 10 times share a cell.
double surprise(std::span<const std::int32_t> drawn, std::span<const double> probabilities);

}  // namespace ingot::test::sampling
