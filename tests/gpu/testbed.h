// The GPU that the tests run on, and the record of what has run on it.
#pragma once

#include <memory>

#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tools/bench/gpu.h"

namespace ingot::test {

struct Testbed {
  Runtime runtime{shared_cache_options()};
  bench::Gpu gpu{Settings(shared_cache_options()), 0};

  // Null, with the test marked as skipped, if there is no GPU that the operator has programs for.
  static std::unique_ptr<Testbed> open();

  // The grouped GEMM's programs for this GPU.
  Strings programs();
  [[nodiscard]] Launch pinned(const std::string& program) const;

  // Says that the programs loaded so far have been compared with the reference.
  void vouch_for_loaded_programs() const;
};

// As kernels/proof.json holds it.
std::string proof_record();

}  // namespace ingot::test
