// A block of packed experts of any format, and its definition in double precision.
#pragma once

#include "ingot/moe_block.h"
#include "tools/bench/moe_layer/problem.h"

namespace ingot::bench::moe {

// How a checkpoint has a layer's weights.
struct Saving {
  std::optional<ScaleType> scale_type{};  // by default, the usual one for the format
  std::size_t block_rows = 1;
  bool interleaved = false;
  // The rows of all experts repeat after so many, which keeps the reference quick. It needs block_rows of 1.
  std::size_t period = SIZE_MAX;
  std::size_t factors = 2;  // for equal shares of the rows, unless each row has one
};

// One matrix of each expert, with random codes, scales, factors and biases.
class RandomMatrices {
 public:
  RandomMatrices(const PackedExperts& experts, std::size_t of_rows, std::size_t of_columns,
                 const Saving& saving, unsigned seed);

  // The buffers are added to `held`.
  ExpertMatrices upload(const Gpu& gpu, std::deque<Buffer>& held) const;
  // With `weight` times the vector. If `quantized`, that is rounded to E4M3 first, and the weights are not
  // rounded.
  [[nodiscard]] std::vector<double> times(std::size_t expert, std::vector<double> vector, bool quantized,
                                          double weight = 1) const;

  std::size_t rows;
  std::size_t columns;
  // Of the distinct rows.
  Bytes codes;
  Bytes scales;
  Floats factors;
  Floats biases;

 private:
  PackedExperts experts_;
  Saving saving_;
  ScaleType scale_type_;
  std::size_t distinct_rows_;
  std::size_t scale_bytes_ = 0;  // of all experts
  std::size_t factor_rows_ = 0;  // that share a factor
  Floats values_;
  Floats rounded_values_;
};

class RandomExperts {
 public:
  RandomExperts(const Gpu& gpu, const PackedExperts& sizes, const Saving& saving, unsigned seed);

  // Also waits, and frees the checkpoint's copy.
  void pack(const Gpu& gpu, Runtime& runtime) const;
  [[nodiscard]] std::vector<double> output(std::size_t expert, const std::vector<double>& token,
                                           const ActivationArgs& activation, bool quantized,
                                           double weight = 1) const;

  PackedExperts packed;
  RandomMatrices gate_up;
  RandomMatrices down;

 private:
  Saving saving_;
  Buffer data_;
};

// The reference dequantises the weights to the tokens' type. Three more roundings to it remain: of the
// activation, of an expert's result, and of the sum.
constexpr double most_token_error(InputType type) { return type == InputType::fp16 ? 0x1p-10 : 0x1p-7; }

class BlockProblem : public BatchBuffers {
 public:
  // `sizes` may have biases, and a shared expert of its own format.
  BlockProblem(const Gpu& gpu, Runtime& runtime, const MoeBlockArgs& sizes, const Saving& saving = {},
               unsigned seed = 1);

  void gate_shared_expert();
  void load(const Batch& batch);
  // The worst token's, for the result of that program.
  [[nodiscard]] std::pair<double, double> error_and_bound(const Batch& batch, std::string_view program) const;
  [[nodiscard]] bool kept_within_workspace() const { return kept_within(moe_block_workspace_bytes(args)); }

  MoeBlockArgs args;
  RandomExperts routed;
  std::optional<RandomExperts> shared;

 private:
  Floats gate_;
  Buffer gate_on_gpu_;
};

}  // namespace ingot::bench::moe
