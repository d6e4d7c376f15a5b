// The GPU that the tests run on, and the record of what has run on it.
#pragma once

#include <memory>

#include "tests/gpu/emulation.h"
#include "tests/gpu/subject.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tools/bench/graph.h"

namespace ingot::test {

using bench::Graph;

struct Testbed {
  Runtime runtime{shared_cache_options()};
  bench::Gpu gpu{Settings(shared_cache_options()), 0};

  // Null, with the test marked as skipped, if there is no GPU that Ingot supports.
  static std::unique_ptr<Testbed> open();

  [[nodiscard]] bool is_hopper() const { return gpu.environment().architecture == Architecture::sm_90; }

  // The GEMM programs that can run the call. There is at least one.
  std::vector<Subject> subjects(const GroupedFp8GemmArgs& args);
  // Those for a plain call with FP32 scales.
  Strings programs();
  [[nodiscard]] Launch pinned(const std::string& program) const;

  // Says that the programs loaded so far have been compared with the reference.
  void vouch_for_loaded_programs() { vouch_for_programs_of(runtime); }
  void vouch_for_programs_of(Runtime& other) const;
};

// As kernels/proof.json holds it. What the earlier file, or else the built-in record, says of unchanged code
// stays, unless this run says more.
std::string proof_record(const fs::path& earlier);

// After a run on the emulator: the target's programs that no test has both run and vouched for.
Strings unproven_programs();

}  // namespace ingot::test
