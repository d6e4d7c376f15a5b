// A GEMM program under test.
#pragma once

#include "ingot/grouped_fp8_gemm.h"
#include "ingot/mm_fp4.h"
#include "runtime/engine/registry.h"
#include "tools/bench/gpu.h"

namespace ingot::test {

struct Subject {
  // These enqueue the call.
  void run(const GroupedFp8GemmArgs& args, int max_sms = 0) const;
  void run(const MmFp4Args& args, int max_sms = 0) const;
  // Loads the program.
  [[nodiscard]] std::int64_t workspace_bytes(const MmFp4Args& args) const;

  [[nodiscard]] const std::string& id() const { return program->id; }

  const bench::Gpu* gpu;
  Engine* engine;
  const Program* program;
};

// What check() says, or "" if it passes.
std::string complaint_of(Engine& engine);

}  // namespace ingot::test
