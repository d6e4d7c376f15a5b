// The masked and indptr layouts.
#include "tests/gpu/gemm_specs.h"

namespace ingot::test {

TEST_CASE("masked groups of any length are right, whatever their capacity and their scales' layout") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_all_programs(*testbed, masked_spec(kAwkwardRuns, 450));
  check_all_programs(*testbed, masked_spec({1, 0, 1}, 1));
  for (unsigned choice = 0; choice < 8; ++choice) {
    INFO("choice " << choice);
    GemmSpec spec = masked_spec({70, 0, 3, 201}, (choice & 4) != 0 ? 201 : 256);
    spec.n = 136;
    spec.k = 1024;
    spec.a_scale_layout = (choice & 1) != 0 ? ScaleLayout::mn_major : ScaleLayout::k_major;
    spec.gaps = (choice & 2) != 0;
    check_all_programs(*testbed, spec);
  }
}

TEST_CASE("indptr runs of any length are right from any row") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_all_programs(*testbed, indptr_spec(kAwkwardRuns));
  GemmSpec spec = indptr_spec({4, 201, 0, 3, 130}, 8);
  spec.k = 640;
  spec.a_scale_layout = ScaleLayout::mn_major;
  spec.gaps = true;
  check_all_programs(*testbed, spec);
}

TEST_CASE("M1: thousands of experts, most of them empty, are right in both layouts") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Runs sparse(1300);
  for (std::size_t expert = 0; expert < sparse.size(); expert += 7)
    sparse[expert] = static_cast<std::int64_t>(expert % 6);
  sparse.back() = 2;
  for (GemmSpec spec : {masked_spec(sparse, 5), indptr_spec(sparse)}) {
    spec.n = 72;
    spec.k = 48;
    check_all_programs(*testbed, spec);
  }
}

}  // namespace ingot::test
