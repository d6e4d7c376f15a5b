#include "tests/gpu/sampling_reference.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

namespace ingot::test::sampling {

std::vector<double> filtered(std::span<const float> row, bool logits, const Filters& filters, bool joint) {
  std::vector<float> sorted;
  std::ranges::copy_if(row, std::back_inserter(sorted),
                       [&](float x) { return x > (logits ? -INFINITY : 0); });
  std::ranges::sort(sorted, std::greater{});
  const double top = sorted.front();
  const auto weight = [&](double x) { return logits ? std::exp((x - top) / filters.temperature) : x; };

  float lowest = sorted.back();
  if (filters.top_k > 0)
    lowest = sorted[std::min(static_cast<std::size_t>(filters.top_k), sorted.size()) - 1];
  if (filters.top_p < 1) {
    double total = 0;
    for (const float x : sorted) total += joint || x >= lowest ? weight(x) : 0;
    double above = 0;
    for (const float x : sorted) {
      above += weight(x);
      if (above < filters.top_p * total) continue;
      lowest = std::max(lowest, x);
      break;
    }
  }

  const float least_weight = std::min(filters.min_p, 1.0F) * static_cast<float>(weight(top));
  std::vector<double> result;
  for (const float x : row) result.push_back(x >= lowest && weight(x) >= least_weight ? weight(x) : 0);
  const double sum = std::accumulate(result.begin(), result.end(), 0.0);
  for (double& probability : result) probability /= sum;
  return result;
}

std::size_t token_at(std::span<const double> probabilities, double point) {
  std::size_t token = 0;
  for (double sum = probabilities[0]; sum <= point && token + 1 < probabilities.size();) {
    sum += probabilities[++token];
  }
  return token;
}

double surprise(std::span<const std::int32_t> drawn, std::span<const double> probabilities) {
  std::vector<double> counts(probabilities.size());
  for (const std::int32_t token : drawn) ++counts.at(static_cast<std::size_t>(token));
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
