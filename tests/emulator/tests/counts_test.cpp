// The work that the Blackwell programs do, as the emulator counts it.
#include "tests/emulator/tests/edited.h"
#include "tests/gpu/gemm_specs.h"
#include "tools/bench/mm_fp4/problem.h"

namespace ingot::test::emulator_counts {
namespace {

using kernels::ceil_div;

struct Design {
  const char* id;
  std::uint64_t tiles;
  unsigned copies_per_word;
  unsigned width;
};

TEST_CASE("M7: a packed word is copied once for four K blocks, and padding is never multiplied",
          "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  EditedEngine engine(testbed->gpu);
  for (unsigned blocks = 1; blocks <= 9; ++blocks) {
    // Three spans of 128 rows are live, or five of 64, and ten are padding.
    GemmSpec spec = spec_of({20, 0, 200}, 128, 1300);
    spec.k = std::int64_t{128} * blocks;
    spec.scale_format = ScaleFormat::ue8m0;
    const GemmProblem problem(testbed->gpu, spec);
    for (const Design design : {Design{"bs_ue8m0_n128", 6, 2, 128},
                                {"bs_ue8m0_n128_run32", 6, 2, 128},
                                {"bs_ue8m0_n256", 3, 3, 256},
                                {"bs_ue8m0_n256_run32", 3, 3, 256},
                                {"bs_ue8m0_n256_lead_prefetch", 3, 3, 256},
                                {"bs_ue8m0_swap", 10, 2, 64}}) {
      INFO(design.id << ", " << blocks << " K blocks");
      const emulator::Counts counts =
          counts_of(testbed->gpu, [&] { engine.subject(design.id).run(problem.args); });
      CHECK(counts.scale_copies == design.tiles * design.copies_per_word * ceil_div(blocks, 4U));
      CHECK(counts.multiplies == design.tiles * blocks * 4);
      CHECK(counts.largest_n == design.width);
    }
  }
}

TEST_CASE("F1: K may end at any block of a stage, and no MMA or copy of scales goes past it", "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  EditedEngine engine(testbed->gpu);
  // The 40 columns are three tiles of 16, or one of a pair.
  for (const Design design : {Design{"nvfp4_bs_swap", 3, 2, 32},
                              {"nvfp4_bs_n256", 1, 3, 256},
                              {"mxfp4_bs_swap", 3, 2, 32},
                              {"mxfp4_bs_n256", 1, 3, 256}}) {
    const Subject subject = engine.subject(design.id);
    const bool mx = subject.id().starts_with("mx");
    const unsigned block = mx ? 32 : 16;
    for (unsigned k = block; k <= 256 + block; k += block) {
      INFO(design.id << ", k " << k);
      bench::Fp4Problem problem(
          testbed->gpu, {.m = 17, .n = 40, .k = k, .format = mx ? Fp4Format::mxfp4 : Fp4Format::nvfp4});
      const std::int64_t workspace_bytes = subject.workspace_bytes(problem.args);
      const emulator::Counts counts =
          counts_of(testbed->gpu, [&] { subject.run(problem.fresh_args(workspace_bytes)); });
      check_none(problem.fault());
      CHECK(counts.multiplies == design.tiles * ceil_div(k, 64U));
      CHECK(counts.scale_copies == design.tiles * design.copies_per_word * ceil_div(k, 4 * block));
      CHECK(counts.largest_n == design.width);
      CHECK((k % 32 != 0 || workspace_bytes == 0));
    }
  }
}

}  // namespace
}  // namespace ingot::test::emulator_counts
