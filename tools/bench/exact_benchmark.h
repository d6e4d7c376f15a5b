// The benchmark of an operator that maps rows to rows, and whose output is defined bit for bit.
#pragma once

#include "tools/bench/benchmark.h"
#include "tools/bench/number_formats.h"

namespace ingot::bench {

struct ExactArrays {
  std::vector<Bytes> inputs;
  std::vector<Bytes> outputs;
};

struct ExactProblem {
  std::int64_t groups = 1;
  std::int64_t rows = 0;  // of each group
  // For that many rows. Those of whole bands of 128, and then of the rest, must join end to end.
  std::function<ExactArrays(std::size_t rows)> arrays_of;
  // Gets the inputs, and then the outputs.
  std::function<void(Runtime&, const std::vector<void*>& arrays, const Launch&)> call;
};

// `problem_of` throws for a shape that cannot be benchmarked, and leaves the work to `arrays_of`.
std::unique_ptr<Benchmark> exact_benchmark(std::string op,
                                           std::function<ExactProblem(const Shape&)> problem_of);

}  // namespace ingot::bench
