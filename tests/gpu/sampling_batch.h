// Rows for the sampler on the GPU, each with its own filters.
#pragma once

#include "ingot/sampling.h"
#include "tests/gpu/sampling_statistics.h"
#include "tests/gpu/testbed.h"
#include "tools/bench/sampling/rows.h"

namespace ingot::test::sampling {

using bench::Floats;
using bench::random_row;
using Tokens = std::vector<std::int32_t>;
using Flags = std::vector<std::uint8_t>;

struct Row {
  Floats values;
  Filters filters{};
};

// One for each program whose ID starts so, and one that makes a single cluster take all of the rows.
std::vector<Launch> launches_of(Testbed& testbed, std::string_view prefix);

struct Drawn {
  Tokens tokens;
  Flags valid;
  Floats log_probabilities;
};

class Batch {
 public:
  // The padding between rows holds NaN.
  Batch(Testbed& testbed, const std::vector<Row>& rows, Scores scores, InputType type = InputType::fp32,
        std::size_t padding = 0);

  [[nodiscard]] const std::vector<Launch>& launches() const { return launches_; }

  // `args` gives the random state and the indices.
  [[nodiscard]] Drawn draw(SampleArgs args, const Launch& launch, bool takes_valid = true) const;
  // Dense rows of FP32.
  [[nodiscard]] Floats filter(const Launch& launch, Scores output = Scores::probabilities) const;

  Distribution from;

 private:
  Testbed& testbed_;
  bench::Buffer input_;
  bench::Buffer temperature_;
  bench::Buffer top_k_;
  bench::Buffer top_p_;
  bench::Buffer min_p_;
  std::vector<Launch> launches_;
};

}  // namespace ingot::test::sampling
