// Checks, then times, the grouped GEMM on one shape. docs/performance.md gives the method.
#pragma once

#include "tools/bench/gemm_problem.h"
#include "tools/bench/timer.h"

namespace ingot::bench {

// `call` as a shape file gives it. Without valid_rows, every row is live and the call gets no hint.
GemmShape gemm_shape_of(const Operator& op, FeatureValues call);

struct CheckedGemm {
  std::string program;  // empty if there was nothing to launch
  Verdict verdict;
  std::function<void()> enqueue;
};

CheckedGemm check_gemm(Runtime& runtime, const GemmProblem& problem, const Launch& launch, bool hinted);

}  // namespace ingot::bench
