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

// A call that has been checked and routed. The device's context is current while it lives.
struct Call {
  Call(Engine& engine, const GroupedFp8GemmArgs& args, const Launch& launch);

  void enqueue(const Launch& launch) const {
    if (kernel != nullptr) kernel->launch(blocks, &params, launch);
  }

  kernels::grouped_fp8_gemm::Params params{};
  const Kernel* kernel = nullptr;  // null if there is nothing to do
  unsigned blocks = 0;
  std::optional<ContextScope> scope;
};

}  // namespace ingot::ops::grouped_fp8_gemm
