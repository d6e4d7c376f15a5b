// That the emulator catches faults planted in the built-in Blackwell programs.
#include "tests/emulator/tests/edited.h"
#include "tests/gpu/gemm_specs.h"
#include "tools/bench/mm_fp4/problem.h"

namespace ingot::test::planted_faults {
namespace {

constexpr std::string_view kDescriptors = "kernels/common/tcgen05_descriptors.h";
constexpr std::string_view kTensorMemory = "kernels/common/tensor_memory.cuh";
constexpr std::string_view kFp8Pipeline = "kernels/gemm/sm100/fp8_pipeline.cuh";
constexpr std::string_view kBlockScaled = "kernels/gemm/sm100/fp8_block_scaled.cuh";
constexpr std::string_view kFp4Pipeline = "kernels/gemm/sm100/fp4_pipeline.cuh";
constexpr std::string_view kFewRows = "kernels/gemm/sm100/fp4_swap_ab.cuh";
constexpr std::string_view kManyRows = "kernels/gemm/sm100/fp4_pair.cuh";

struct Fault {
  const char* name;
  Edit edit;
  std::vector<std::string_view> reports{};  // one of which must come; with none, only the result can show it
  std::string_view program = "bs_ue8m0_n128";
};

const Edit kNoWaitForResult{kTensorMemory, "accumulator.wait_full();", ""};

const std::vector<Fault> kFp8Faults = {
    {"swapped scale ids", {kBlockScaled, "width, byte, byte", "width, byte ^ 1, byte"}},
    {"the weights' scales for the tokens",
     {kBlockScaled, "weights, instruction, token_scales,", "weights, instruction, weight_scales,"}},
    {"unpermuted scales", {kDescriptors, "row % 32 * 4 + row / 32", "row"}},
    {"a wrong swizzle", {kDescriptors, "8 * 128, 2)", "8 * 128, 4)"}},
    {"adding to the last tile's sums",
     {kBlockScaled, "step > 0 || first_block + block > 0", "true"},
     {"unwritten columns"}},
    {"no wait for the result", kNoWaitForResult, {"load before completion", "unwritten columns"}},
    {"no fence after that wait",
     {kTensorMemory, "accumulator.wait_full();\n  tcgen05::fence_after_sync();", "accumulator.wait_full();"},
     {"unfenced load"}},
    {"a descriptor of Hopper's", {kDescriptors, "kVersion = 1", "kVersion = 0"}, {"bad matrix descriptor"}},
    {"a reserved bit",
     {kDescriptors, "kUe8m0 = 1U << 23", "kUe8m0 = 1U << 23 | 1U << 6"},
     {"bad instruction descriptor"}},
    {"an illegal shape", {kBlockScaled, "kLanes, width,", "kLanes, width + 256,"}, {"bad shape"}},
    {"another warp's lanes", {kBlockScaled, "base, warp * 32,", "base, 0,"}, {"wrong lanes"}},
    {"no deallocation",
     {kFp8Pipeline, "if (warp == 0) tcgen05::deallocate", "if (warp == 99) tcgen05::deallocate"},
     {"leak"}},
    {"no fence before the release",
     {kTensorMemory, "tcgen05::fence_before_sync();", ""},
     {"write before release"}},
    {"a stage freed before its MMAs have run",
     {kFp8Pipeline, "tcgen05::commit<kGroup>(stage.slot().empty);",
      "if (elect_one()) stage.slot().empty.arrive();"},
     {"operand changed"}},
    {"the leader's weights in both blocks",
     {kFp8Pipeline, "block + rank_in_group()", "block"},
     {},
     "fp32_pair"},
    {"an accumulator that one block can release",
     {kFp8Pipeline, "init(1, kGroup * kEpilogueWarps)", "init(1, kEpilogueWarps)"},
     {"write before release", "unfenced", "load before completion", "arrivals", "deadlock"},
     "fp32_pair"},
    {"no relay of the second block's scales",
     {kBlockScaled, "if (lane_index() == 0) group.full().release_to_block(0);", ""},
     {"deadlock"},
     "bs_ue8m0_pair"},
};

const std::vector<Fault> kFp4Faults = {
    {"a wrong scale ID", {kFp4Pipeline, "kMx, byte, byte", "kMx, byte, 0"}, {}, "mxfp4_bs_swap"},
    {"a scale ID with four scales",
     {kFp4Pipeline, "kMx, byte, byte", "kMx, 2, byte"},
     {"bad instruction descriptor"},
     "nvfp4_bs_swap"},
    {"a wrong scale column",
     {kFp4Pipeline, "(panel - 1) * tcgen05::kScaleColumns", "0"},
     {},
     "nvfp4_bs_n256"},
    {"a wrong scale type", {kDescriptors, "u32{mx} << 23", "1U << 23"}, {}, "nvfp4_bs_swap"},
    {"the type code of E2M1 among the 8-bit kinds",
     {kDescriptors, "kE2m1 = 1", "kE2m1 = 5"},
     {"bad instruction descriptor"},
     "mxfp4_bs_n256"},
    {"unmasked UE4M3 padding", {kFp4Pipeline, "stage->clear_padding(length);", "{}"}, {}, "nvfp4_bs_swap"},
    {"unmasked UE8M0 padding", {kFp4Pipeline, "stage->clear_padding(length);", "{}"}, {}, "mxfp4_bs_n256"},
    {"a part of K left out", {kFewRows, "u32 other = 1", "u32 other = 2"}, {}, "nvfp4_bs_swap"},
    {"no wait for the result",
     kNoWaitForResult,
     {"load before completion", "unwritten columns"},
     "nvfp4_bs_n256"},
    {"the shared columns drained last",
     {kManyRows, "accumulator.parity == 0 ?", "accumulator.parity == 1 ?"},
     {"write before release", "unfenced write", "load before completion", "unfenced load"},
     "nvfp4_bs_n256"},
    {"a narrow tile with the scales of a panel's first rows",
     {kFp4Pipeline, "stage->shift_scales(skew);", "{}"},
     {},
     "mxfp4_bs_swap"},
    {"a leader that does not wait for its partner's stage",
     {kFp4Pipeline, "is_leader() ? kGroup : 1", "1"},
     {"operand changed", "deadlock", "more arrivals"},
     "nvfp4_bs_n256"},
    {"padding masked in the leader alone",
     {kFp4Pipeline, "if (length < kStageK) stage", "if (length < kStageK && is_leader()) stage"},
     {},
     "nvfp4_bs_n256"},
    {"an accumulator handed back within each block",
     {kManyRows, "hand_back<kPair>", "hand_back<1>"},
     {"deadlock"},
     "nvfp4_bs_n256"},
    {"the same half of the weights twice",
     {kManyRows, "first_column + half * kPanelRows", "first_column"},
     {},
     "mxfp4_bs_n256"},
    {"a K that the target lacks",
     {kDescriptors, "kTarget == 107 && kGroup == 2", "kGroup == 2"},
     {"bad shape"},
     "nvfp4_bs_n256"},
    {"columns that the target lacks",
     {kDescriptors, "kTarget == 107 ? 576 : 512", "576"},
     {"bad allocation size"},
     "nvfp4_bs_swap"},
};

// `run` makes the call, and `is_right` judges its result.
void check_caught(const bench::Gpu& gpu, const Fault& fault, const std::function<void(const Subject&)>& run,
                  const std::function<bool()>& is_right) {
  INFO(fault.name);
  EditedEngine sound(gpu);
  check_report(report_of(gpu, [&] { run(sound.subject(fault.program)); }), {});
  CHECK(is_right());
  EditedEngine broken(gpu, {fault.edit});
  check_report(report_of(gpu, [&] { run(broken.subject(fault.program)); }), fault.reports);
  if (fault.reports.empty()) CHECK_FALSE(is_right());
}

TEST_CASE("the emulator catches faults planted in the grouped GEMM", "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  // Each of two blocks takes so many tiles that its rings wrap.
  GemmSpec spec = spec_of({128, 100, 200});
  spec.k = 1024;
  spec.scale_format = ScaleFormat::ue8m0;
  const GemmProblem problem(testbed->gpu, spec);
  const auto run = [&](const Subject& subject) {
    problem.poison();
    subject.run(problem.args, 2);
  };
  for (const Fault& fault : kFp8Faults)
    check_caught(testbed->gpu, fault, run, [&] { return problem.judge(problem.output()).all_right(); });
}

TEST_CASE("the emulator catches faults planted in the FP4 GEMM", "[.emulator]") {
  const auto testbed = Testbed::open();
  REQUIRE(testbed);
  for (const Fault& fault : kFp4Faults) {
    const bool paired = fault.program.ends_with("n256");
    // K ends halfway through an MMA, and is long enough for four blocks to share it.
    bench::Fp4Problem problem(
        testbed->gpu, {.m = paired ? 150 : 20,
                       .n = 300,
                       .k = paired ? 1056 : 3104,
                       .format = fault.program.starts_with("mx") ? Fp4Format::mxfp4 : Fp4Format::nvfp4});
    const auto run = [&](const Subject& subject) {
      subject.run(problem.fresh_args(subject.workspace_bytes(problem.args)), paired ? 2 : 0);
    };
    check_caught(testbed->gpu, fault, run, [&] { return problem.fault().empty(); });
  }
}

}  // namespace
}  // namespace ingot::test::planted_faults
