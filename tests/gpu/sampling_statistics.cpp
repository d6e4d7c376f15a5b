#include "tests/gpu/sampling_statistics.h"

#include <cmath>

namespace ingot::test::sampling {

std::size_t token_at(std::span<const double> probabilities, double point) {
  std::size_t token = 0;
  for (double sum = probabilities[0]; sum <= point && token + 1 < probabilities.size();) {
    sum += probabilities[++token];
  }
  return token;
}

double surprise(std::span<const std::int32_t> drawn, std::span<const double> probabilities) {
  std::vector<double> counts(probabilities.size());
  for (const std::int32_t token : drawn) {
    if (token < 0 || token >= std::ssize(counts)) return INFINITY;
    ++counts[static_cast<std::size_t>(token)];
  }
  double statistic = 0;
  double freedom = -1;
  const auto add_cell = [&](double seen, double expected) {
    statistic += (seen - expected) * (seen - expected) / expected;
    ++freedom;
  };
  double rare_seen = 0;
  double rare_expected = 0;
  for (std::size_t token = 0; token < counts.size(); ++token) {
    const double expected = probabilities[token] * static_cast<double>(drawn.size());
    if (expected == 0 && counts[token] != 0) return INFINITY;
    if (expected >= 10) {
      add_cell(counts[token], expected);
    } else {
      rare_seen += counts[token];
      rare_expected += expected;
    }
  }
  if (rare_expected > 0) add_cell(rare_seen, rare_expected);
  const double variance = 2 / (9 * freedom);
  return (std::cbrt(statistic / freedom) - 1 + variance) / std::sqrt(variance);
}

}  // namespace ingot::test::sampling
