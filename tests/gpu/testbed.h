// The GPU that the tests run on, and the record of what has run on it.
#pragma once

#include <memory>

#include "tests/gpu/subject.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tools/bench/graph.h"

namespace ingot::test {

using bench::Graph;

struct Testbed {
  Runtime runtime{shared_cache_options()};
  bench::Gpu gpu{Settings(shared_cache_options()), 0};
  // Only where the Blackwell programs cannot run for real, and not with INGOT_TEST_NO_MODEL.
  std::unique_ptr<ModelEngine> model;

  // Null, with the test marked as skipped, if there is no GPU that Ingot supports.
  static std::unique_ptr<Testbed> open();
  // Also null, with the test marked as not applicable, if the model is not in use.
  static std::unique_ptr<Testbed> open_with_model();

  // The GEMM programs, modelled ones included, that can run the call. There is at least one.
  std::vector<Subject> subjects(const GroupedFp8GemmArgs& args);
  // The GPU's own for a plain call with FP32 scales.
  Strings programs();
  [[nodiscard]] Launch pinned(const std::string& program) const;

  // Says that the programs loaded so far have been compared with the reference.
  void vouch_for_loaded_programs();
};

// As kernels/proof.json holds it. What that says of code that is unchanged stays, unless this run says more.
std::string proof_record();

}  // namespace ingot::test
