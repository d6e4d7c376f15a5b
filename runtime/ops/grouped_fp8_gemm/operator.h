// The host side of grouped_fp8_gemm.
#pragma once

#include "ingot/grouped_fp8_gemm.h"
#include "kernels/grouped_fp8_gemm/params.h"
#include "runtime/engine/engine.h"

namespace ingot::ops::grouped_fp8_gemm {

extern const OperatorDefinition kDefinition;

// In the order of the manifest.
enum FeatureIndex : std::size_t {
  kM = Features::kFirstOfCall,
  kN,
  kK,
  kGroups,
  kAlignment,
  kScales,
  kValidRows,
  kRowsPerGroup,
};

// A call that has been checked and routed.
struct Plan {
  kernels::grouped_fp8_gemm::Params params{};
  Device* device = nullptr;
  const Kernel* kernel = nullptr;  // null if there is nothing to do
  unsigned blocks = 0;
};

Plan plan(Engine& engine, const GroupedFp8GemmArgs& args, const Launch& launch);

void run(Engine& engine, const GroupedFp8GemmArgs& args, const Launch& launch);

}  // namespace ingot::ops::grouped_fp8_gemm
