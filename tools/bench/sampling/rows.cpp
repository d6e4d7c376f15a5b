#include "tools/bench/sampling/rows.h"

#include <algorithm>
#include <random>

namespace ingot::bench {

Floats random_row(std::size_t vocabulary, double sigma, Scores scores, InputType type, std::uint32_t seed,
                  double noise) {
  std::mt19937 random(static_cast<std::uint32_t>(vocabulary) + seed);
  std::normal_distribution<double> normal;
  Floats row(vocabulary);
  for (float& value : row) value = static_cast<float>(sigma * normal(random));
  if (noise != 0) {
    for (float& value : row) value += static_cast<float>(noise * normal(random));
  }
  if (scores == Scores::logits) {
    for (float& value : row) value = nearest(type, value);
  } else {
    std::ranges::transform(filtered(row, true, {}, false), row.begin(),
                           [&](double p) { return nearest(type, p); });
  }
  return row;
}

RandomRows RowSource::rows(const SamplingShape& shape, double noise) {
  constexpr std::size_t kMostSets = 16;
  const bool logits = shape.input == SamplingShape::Input::logits;
  const std::tuple key{shape.vocabulary, logits, shape.type, shape.sigma, noise};
  if (const auto found = made_.find(key); found != made_.end()) return found->second;
  if (made_.size() == kMostSets) made_.clear();

  const auto make = [&](std::size_t row) {
    const Floats values =
        random_row(shape.vocabulary, shape.sigma, logits ? Scores::logits : Scores::probabilities, shape.type,
                   static_cast<std::uint32_t>(seed_ * kDistinctRows + row), noise);
    return RandomRow{values, encode(shape.type, values), Ranking(values, logits)};
  };
  return made_[key] = std::make_shared<const std::vector<RandomRow>>(in_parallel(kDistinctRows, make));
}

}  // namespace ingot::bench
