// A dense layer on random operands, and its definition in double precision.
#pragma once

#include "ingot/linear.h"
#include "tools/bench/moe_layer/packed_problem.h"

namespace ingot::bench::linear {

struct Recipe {
  LinearArgs sizes;  // with the types, numbers and flags
  std::optional<WeightFormat> packed{};
  bool biased = false;
  bool several_factors = true;  // of packed weights
  bool normalises = false;
  bool adds = false;
  std::int64_t out_gap = 0;  // after each row. Those of `x` always have one, of NaN
  bool periodic = false;     // rows of the input and of the weights repeat, which keeps the reference quick
};

class Problem {
 public:
  Problem(const Gpu& gpu, Runtime& runtime, const Recipe& recipe);

  // Uploads `x`, and fills the output with NaN.
  void load();
  // The first run of a kind may enlarge the workspace.
  void run(const Launch& launch);

  [[nodiscard]] Floats out() const;
  // Of all outputs of that program. The product is judged on the norm that the kernel gave, whose last bit
  // may tip a rounding to E4M3.
  [[nodiscard]] std::size_t wrong_values(std::string_view program) const;
  [[nodiscard]] std::size_t weight_bytes() const;

  LinearArgs args;
  Floats x;  // its distinct rows, with their gaps

  static constexpr std::size_t kInputGap = 16;

 private:
  struct Expected {
    double value;
    double bound;  // of the error before the result is rounded
  };

  const void* upload(InputType type, const Floats& values, std::size_t count);
  [[nodiscard]] std::size_t scale_index(std::size_t column, std::size_t block) const;
  void reserve(std::int64_t bytes);
  void pack(const Recipe& recipe);
  [[nodiscard]] std::vector<Expected> product(std::span<const float> row, bool short_sums) const;
  [[nodiscard]] std::size_t wrong_in_norm(const Floats& found) const;

  const Gpu& gpu_;
  Runtime& runtime_;
  std::size_t m_, n_, k_, distinct_rows_, distinct_columns_;
  Floats weight_, scales_, bias_, gamma_, residual_;
  std::optional<moe::RandomMatrices> matrix_;
  PackedMatrix packed_;
  std::deque<Buffer> buffers_;
  Buffer out_, sum_, normalised_;
};

}  // namespace ingot::bench::linear
