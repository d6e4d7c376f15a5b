// Blackwell's programs for 16-bit activations: their work as the emulator counts it, and planted faults.
#include "tests/emulator/tests/edited.h"
#include "tools/bench/mm_fp4/tiled_problem.h"

namespace ingot::test::weight_only {
namespace {

using bench::Fp4Problem, bench::to_size;
using kernels::ceil_div;
using std::uint64_t;

constexpr Activations kBf16 = Activations::bf16;

emulator::Counts checked_counts(Testbed& testbed, const bench::Fp4Spec& spec, int max_sms = 0) {
  Fp4Problem problem(testbed.gpu, spec);
  Launch launch = testbed.gpu.launch();
  launch.max_sms = max_sms;
  const MmFp4Args args = problem.fresh_args(mm_fp4_workspace_bytes(testbed.runtime, problem.args, launch));
  const emulator::Counts counts = counts_of(testbed.gpu, [&] { mm_fp4(testbed.runtime, args, launch); });
  check_none(problem.fault());
  return counts;
}

TEST_CASE("W4A16: K may end at any block of a slab, and no MMA goes past it", "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  for (const Fp4Format format : {Fp4Format::nvfp4, Fp4Format::mxfp4}) {
    const unsigned block = format == Fp4Format::mxfp4 ? 32 : 16;
    for (unsigned k = block; k <= 128 + block; k += block) {
      INFO("k " << k);
      const emulator::Counts counts =
          checked_counts(*testbed, {.m = 17, .n = 140, .k = k, .format = format, .activations = kBf16});
      CHECK(counts.multiplies == k / 16);
      CHECK(counts.largest_n == 32);
    }
  }
}

TEST_CASE("W4A16: a pair loads each operand once, and at most 64 bytes an SM for each cycle of MMA",
          "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  constexpr uint64_t kN = 256;
  constexpr uint64_t kK = 1024;
  constexpr uint64_t kMultiplyAddsPerCycle = 4096;
  struct Tiling {
    std::int64_t m;
    uint64_t tiles;
    uint64_t height;
  };
  // Each height has rings of other lengths, which wrap on the one pair.
  for (const auto [m, tiles, height] :
       {Tiling{1, 1, 32}, {33, 1, 64}, {96, 1, 96}, {256, 2, 128}, {300, 2, 160}, {570, 3, 192}}) {
    INFO("m " << m);
    const emulator::Counts counts =
        checked_counts(*testbed, {.m = m, .n = kN, .k = kK, .activations = kBf16}, 2);
    CHECK(counts.multiplies == tiles * kK / 16);
    CHECK(counts.largest_n == height);
    CHECK(counts.bytes_delivered == tiles * kK * (kN / 2 + kN / 16 + height * 2));
    if (m >= 96) CHECK(counts.bytes_delivered <= 64 * counts.multiply_adds / kMultiplyAddsPerCycle);
  }
}

TEST_CASE("W4A16: pairs share the tiles of a last wave, and give the same bits again", "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  // Five tiles on these give runs that follow whole tiles, and that cross into the next tile.
  Fp4Problem problem(testbed->gpu, {.m = 21, .n = 1100, .k = 4112, .activations = Activations::fp16});
  for (const int sms : {4, 14}) {
    Launch launch = testbed->gpu.launch();
    launch.max_sms = sms;
    launch.pdl = true;
    const MmFp4Args args = problem.fresh_args(mm_fp4_workspace_bytes(testbed->runtime, problem.args, launch));
    const emulator::Counts counts = counts_of(testbed->gpu, [&] { mm_fp4(testbed->runtime, args, launch); });
    check_none(problem.fault());
    CHECK(counts.multiplies == 5 * 4112 / 16);
    CHECK(std::cmp_equal(counts.busy_blocks, sms));
    const std::vector<std::uint16_t> first = problem.output();
    mm_fp4(testbed->runtime, args, launch);
    CHECK((problem.output() == first));
  }
}

TEST_CASE("W4A16: over 8 MB of weights are read once, by at least 80% of the SMs", "[.emulator][sized]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  Runtime& runtime = testbed->runtime;
  // Few long tiles; and many short ones, of which an even split would leave a quarter of 148 SMs idle.
  for (const auto& [n, k] : {std::pair{1024U, 14336U}, {7168U, 2048U}}) {
    INFO(n << " x " << k);
    const Launch launch = testbed->gpu.launch();
    const MmFp4Args sizes = {.m = 1,
                             .n = n,
                             .k = k,
                             .a = {.row_bytes = std::int64_t{k} * 2},
                             .b = {.scale_layout = Fp4ScaleLayout::tiles_128x4,
                                   .scale_bytes = std::int64_t{n} * k / 16,
                                   .row_bytes = k / 2},
                             .activations = kBf16,
                             .d_row_stride = n};
    const bench::TiledFp4Problem problem(testbed->gpu, sizes, 1);
    const bench::Buffer workspace(testbed->gpu, to_size(mm_fp4_workspace_bytes(runtime, sizes, launch)));
    workspace.fill(0xFF);
    const emulator::Counts counts =
        counts_of(testbed->gpu, [&] { mm_fp4(runtime, problem.arguments(workspace), launch); });
    CHECK(problem.output.check().elements_right());
    const uint64_t weight_bytes = uint64_t{n} * k * 9 / 16;
    REQUIRE(weight_bytes > 8'000'000);
    CHECK(static_cast<double>(counts.busy_blocks) >= 0.8 * testbed->gpu.environment().sm_count);
    // The tokens' boxes are mostly zeros, which come from no memory.
    CHECK(counts.bytes_delivered == weight_bytes + uint64_t{ceil_div(n, 256U)} * 32 * k * 2);
  }
}

TEST_CASE("the emulator catches faults planted in the W4A16 GEMM", "[.emulator]") {
  constexpr std::string_view kMainloop = "kernels/gemm/sm100/decoding_pair.cuh";
  struct Fault {
    Edit edit;
    std::vector<std::string_view> reports;  // none if the result is only wrong
  };
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  Fp4Problem problem(testbed->gpu, {.m = 170, .n = 200, .k = 1024, .activations = kBf16});
  for (const Fault& fault : std::initializer_list<Fault>{
           {{kMainloop, "tcgen05::wait_for_stores();", ""}, {"unfinished store"}},
           {{kMainloop, "decoded.wait_empty();", ""},
            {"store before completion", "unfenced", "write before release", "unwritten columns",
             "unfinished store", "more arrivals", "deadlock"}},
           {{kMainloop, "__syncwarp();\n        tcgen05::fence_after_sync();", ""}, {"unfenced store"}},
           {{"kernels/common/tcgen05_ts.cuh", "fp16 ? 0 :", "!fp16 ? 0 :"}, {}}}) {
    INFO(fault.edit.from);
    EditedEngine engine(testbed->gpu, {fault.edit});
    const Subject subject = engine.subject("pair_nvfp4_bf16");
    const auto run = [&] { subject.run(problem.fresh_args(subject.workspace_bytes(problem.args)), 2); };
    check_report(report_of(testbed->gpu, run), fault.reports);
    if (fault.reports.empty()) CHECK_FALSE(problem.fault().empty());
  }
}

}  // namespace
}  // namespace ingot::test::weight_only
