#include "tools/bench/gemm_bench.h"

#include <cmath>

#include "runtime/base/error.h"
#include "runtime/ops/grouped_fp8_gemm/operator.h"

namespace ingot::bench {

namespace gemm = ops::grouped_fp8_gemm;

GemmShape gemm_shape_of(const Operator& op, FeatureValues call) {
  const bool hinted = !std::isnan(call[gemm::kValidRows]);
  if (!hinted) call[gemm::kValidRows] = call[gemm::kM];
  if (call[gemm::kValidRows] > call[gemm::kM]) refuse("valid_rows", "must be at most m to be benchmarked");
  op.check_and_complete(call);
  const auto size = [&](gemm::FeatureIndex feature) { return static_cast<std::int64_t>(call[feature]); };
  return {size(gemm::kM),
          size(gemm::kN),
          size(gemm::kK),
          size(gemm::kGroups),
          size(gemm::kAlignment),
          size(gemm::kValidRows),
          hinted,
          static_cast<ScaleFormat>(size(gemm::kScales)),
          static_cast<GroupLayout>(size(gemm::kLayout)),
          static_cast<Epilogue>(size(gemm::kEpilogue)),
          size(gemm::kBatchInvariant) != 0};
}

CheckedGemm check_gemm(Runtime& runtime, const GemmProblem& problem, const Launch& launch, bool hinted) {
  GroupedFp8GemmArgs args = problem.arguments();
  if (!hinted) args.valid_rows.reset();
  const Kernel* kernel = gemm::Call(engine_of(runtime), args, launch).kernel;
  const auto call = [&runtime, args, launch] { grouped_fp8_gemm(runtime, args, launch); };
  problem.poison_output();
  call();
  const Verdict verdict = problem.check();
  return {kernel != nullptr ? kernel->program().id : "", verdict, call};
}

}  // namespace ingot::bench
