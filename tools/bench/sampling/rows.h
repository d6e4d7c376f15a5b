// Random rows for the sampler. A batch cycles through a few, which keeps the host's share of the time small.
#pragma once

#include <future>
#include <map>
#include <memory>
#include <tuple>

#include "ingot/sampling.h"
#include "tools/bench/number_formats.h"
#include "tools/bench/sampling/shape.h"

namespace ingot::bench {

// Normal logits, or their softmax, rounded to the type. `noise` is added to the logits that the seed gives.
Floats random_row(std::size_t vocabulary, double sigma, Scores scores, InputType type = InputType::fp32,
                  std::uint32_t seed = 0, double noise = 0);

inline constexpr std::size_t kDistinctRows = 16;

// make(0), make(1) and so on, each on a thread of its own.
template <class Make>
auto in_parallel(std::size_t count, const Make& make) {
  using Made = decltype(make(count));
  std::vector<std::future<Made>> futures(count);
  for (std::size_t i = 0; i < count; ++i) futures[i] = std::async(std::launch::async, std::cref(make), i);
  std::vector<Made> made;
  made.reserve(count);
  for (std::future<Made>& future : futures) made.push_back(future.get());
  return made;
}

struct RandomRow {
  std::vector<float> values;
  std::vector<std::uint8_t> bytes;  // the same, in the shape's type
  Ranking ranking;
};

// kDistinctRows of them.
using RandomRows = std::shared_ptr<const std::vector<RandomRow>>;

// Keeps what it has made for later shapes.
class RowSource {
 public:
  explicit RowSource(std::uint64_t seed) : seed_(seed) {}

  [[nodiscard]] std::uint64_t seed() const { return seed_; }

  // Normal logits, or their softmax.
  RandomRows inputs(const SamplingShape& shape) { return rows(shape, 0); }
  // A draft model's view of each of those: noise of deviation 0.5 leaves about 4 in 5 drafts accepted.
  RandomRows drafts(const SamplingShape& shape) { return rows(shape, 0.5); }

 private:
  RandomRows rows(const SamplingShape& shape, double noise);

  std::uint64_t seed_;
  std::map<std::tuple<std::size_t, bool, InputType, double, double>, RandomRows> made_;
};

}  // namespace ingot::bench
