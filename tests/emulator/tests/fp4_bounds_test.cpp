// Bounds on the work of the W4A4 programs, from the emulator's counts. Tests tagged [sized] run with the
// targets and the SMs of real devices.
#include "tests/emulator/tests/edited.h"
#include "tests/gpu/emulation.h"
#include "tools/bench/mm_fp4/problem.h"

namespace ingot::test::fp4_bounds {
namespace {

emulator::Counts counts_of_call(Testbed& testbed, const bench::Fp4Spec& spec,
                                const std::string& program = "") {
  bench::Fp4Problem problem(testbed.gpu, spec);
  const Launch launch = testbed.pinned(program);
  const emulator::Counts counts =
      counts_of(testbed.gpu, [&] { mm_fp4(testbed.runtime, problem.fresh_args(0), launch); });
  check_none(problem.fault());
  return counts;
}

TEST_CASE("a pair of blocks loads 64 bytes of FP4 values for each cycle of sm_100's MMA",
          "[.emulator][sized]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  constexpr std::uint64_t kMultiplyAddsPerCycle = 16384;
  for (const auto& [format, program, scale_bytes] :
       {std::tuple{Fp4Format::nvfp4, "nvfp4_bs_n256", 12U}, {Fp4Format::mxfp4, "mxfp4_bs_n256", 6U}}) {
    // K is longer than Rubin's ring.
    const emulator::Counts counts =
        counts_of_call(*testbed, {.m = 256, .n = 256, .k = 2560, .format = format}, program);
    const std::uint64_t cycles = counts.multiply_adds / kMultiplyAddsPerCycle;
    // A copy takes 512 bytes in each block, and no scale is copied twice.
    const std::uint64_t scales = counts.scale_copies * 2 * 512;
    CHECK(counts.multiply_adds == std::uint64_t{256} * 256 * 2560);
    CHECK(scales == scale_bytes * cycles);
    CHECK(counts.bytes_delivered - scales <= 64 * cycles);
  }
}

TEST_CASE("FP4 MMAs have the longest K of their target", "[.emulator][sized]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  const bool ultra = emulated_target() == Target::sm_103a;
  const bool rubin = emulated_target() == Target::sm_107a;
  for (const Fp4Format format : {Fp4Format::nvfp4, Fp4Format::mxfp4}) {
    const std::string name = format == Fp4Format::mxfp4 ? "mxfp4" : "nvfp4";
    // One tile, with one stage.
    const bench::Fp4Spec spec{.m = 40, .n = 16, .k = 256, .format = format};
    CHECK(counts_of_call(*testbed, spec, name + "_bs_n256").multiplies == (rubin ? 2 : ultra ? 3 : 4));
    CHECK(counts_of_call(*testbed, spec, name + "_bs_swap").multiplies == (ultra ? 3 : 4));
  }
}

TEST_CASE("80% of the SMs multiply FP4 weights of 8 MB", "[.emulator][sized]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  // Whole panels would be 20 tiles, and 56.
  for (const auto& [n, k] : {std::pair{2560, 6400}, {7168, 2048}}) {
    INFO(n << " x " << k);
    const emulator::Counts counts = counts_of_call(*testbed, {.m = 1, .n = n, .k = k});
    CHECK(static_cast<double>(counts.busy_blocks) >= 0.8 * testbed->gpu.environment().sm_count);
  }
}

}  // namespace
}  // namespace ingot::test::fp4_bounds
