// The FP4 GEMM's Blackwell programs over the model of tcgen05, against the product in double precision.
#include <fmt/core.h>

#include <future>
#include <list>

#include "tests/gpu/testbed.h"
#include "tools/bench/mm_fp4/problem.h"

namespace ingot::test::fp4_on_model {
namespace {

using bench::Fp4Problem;
using bench::Fp4Spec;

using kernels::ceil_div;

constexpr std::array kFormats = {Fp4Format::nvfp4, Fp4Format::mxfp4};

std::string id_of(Fp4Format format, std::string_view design) {
  return fmt::format("{}_bs_{}", format == Fp4Format::mxfp4 ? "mxfp4" : "nvfp4", design);
}

model::Report run(const Subject& subject, Fp4Problem& problem, int max_sms = 0) {
  return subject.run_on_model(problem.fresh_args(subject.workspace_bytes(problem.args)), max_sms);
}

// With every program. K is rounded up to whole blocks.
void check_programs(Testbed& testbed, const Fp4Spec& spec, int max_sms = 0) {
  for (const Fp4Format format : kFormats) {
    Fp4Spec each = spec;
    each.format = format;
    if (format == Fp4Format::mxfp4) each.k += each.k % 32;
    Fp4Problem problem(testbed.gpu, each);
    for (const char* design : {"swap", "n256"}) {
      const Subject subject = testbed.model->subject(id_of(format, design));
      INFO(subject.id() << " on " << each.m << " x " << each.n << " x " << each.k);
      check_sound(run(subject, problem, max_sms));
      check_none(problem.fault());
    }
  }
}

constexpr std::string_view kDescriptors = "kernels/common/tcgen05_descriptors.h";
constexpr std::string_view kTensorMemory = "kernels/common/tensor_memory.cuh";
constexpr std::string_view kPipeline = "kernels/gemm/sm100/fp4_pipeline.cuh";
constexpr std::string_view kFewRows = "kernels/gemm/sm100/fp4_swap_ab.cuh";
constexpr std::string_view kManyRows = "kernels/gemm/sm100/fp4_multicast.cuh";

struct Mutant {
  const char* name;
  Fp4Format format;
  const char* design;
  Edit edit;
  model::u32 faults = 0;  // of which the model must report one; with none, only the output can show it
  int max_sms = 0;
};

constexpr std::array<Mutant, 10> kMutants = {{
    {"a wrong scale ID", Fp4Format::mxfp4, "swap", {kPipeline, "kMx, byte, byte", "kMx, byte, 0"}},
    {"a scale ID with four scales",
     Fp4Format::nvfp4,
     "swap",
     {kPipeline, "kMx, byte, byte", "kMx, 2, byte"},
     model::kBadInstructionDescriptor},
    {"a wrong scale column",
     Fp4Format::nvfp4,
     "n256",
     {kPipeline, "left_scales + tcgen05::kScaleColumns;", "left_scales;"}},
    {"a wrong scale type", Fp4Format::nvfp4, "swap", {kDescriptors, "u32{mx} << 23", "1U << 23"}},
    {"the type code of E2M1 among the 8-bit kinds",
     Fp4Format::mxfp4,
     "n256",
     {kDescriptors, "kE2m1 = 1", "kE2m1 = 5"},
     model::kBadInstructionDescriptor},
    {"unmasked UE4M3 padding", Fp4Format::nvfp4, "swap", {kPipeline, "clear_padding(sizes.k - k);", "{}"}},
    {"unmasked UE8M0 padding", Fp4Format::mxfp4, "n256", {kPipeline, "clear_padding(sizes.k - k);", "{}"}},
    {"a part of K left out", Fp4Format::nvfp4, "swap", {kFewRows, "u32 other = 1", "u32 other = 2"}},
    // With one tile for each block, this cannot run a barrier's phase over and hang.
    {"no wait for the result",
     Fp4Format::nvfp4,
     "n256",
     {kTensorMemory, "accumulator.wait_full();", ""},
     model::kLoadBeforeCompletion | model::kUnwrittenColumns},
    {"the shared columns drained last",
     Fp4Format::nvfp4,
     "n256",
     {kManyRows, "accumulator.parity == 0 ?", "accumulator.parity == 1 ?"},
     model::kWriteBeforeRelease | model::kLoadBeforeCompletion | model::kUnfencedLoad,
     2},
}};

// K ends halfway through an MMA, and is long enough for four blocks to share it.
Fp4Spec spec_for_mutants(Fp4Format format) { return {.m = 20, .n = 300, .k = 1056, .format = format}; }

}  // namespace

TEST_CASE("F1, F2: Blackwell's FP4 products are right on and off the tile grid", "[fp4][model]") {
  const auto testbed = Testbed::open_with_model();
  if (!testbed) return;
  check_programs(*testbed, {.m = 1, .n = 1, .k = 16, .alpha = {}});
  check_programs(*testbed, {.m = 16, .n = 256, .k = 1024});
  check_programs(*testbed, {.m = 5, .n = 1376, .k = 2368, .output_type = InputType::fp16});
  check_programs(*testbed, {.m = 37, .n = 131, .k = 3696});
  check_programs(*testbed, {.m = 130, .n = 300, .k = 720, .padded_rows = true});
  for (const int max_sms : {0, 2}) check_programs(*testbed, spec_for_mutants(Fp4Format::nvfp4), max_sms);
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("Blackwell's FP4 blocks take many tiles in turn, with K whole or split", "[fp4][model]") {
  const auto testbed = Testbed::open_with_model();
  if (!testbed) return;
  // More than one band of tokens; then K in two parts; then in four, with several chunks of tokens.
  check_programs(*testbed, {.m = 2100, .n = 520, .k = 288}, 12);
  check_programs(*testbed, {.m = 7, .n = 520, .k = 3104}, 4);
  check_programs(*testbed, {.m = 70, .n = 520, .k = 7168}, 4);
}

TEST_CASE("F3, F4: Blackwell's FP4 programs take scales in every layout and of every size", "[fp4][model]") {
  const auto testbed = Testbed::open_with_model();
  if (!testbed) return;
  using enum Fp4ScaleLayout;
  check_programs(*testbed, {.m = 11, .n = 136, .k = 416, .a_layout = tiles_8x4, .b_layout = linear});
  check_programs(*testbed, {.m = 11, .n = 136, .k = 256, .a_layout = linear, .b_layout = tiles_8x4});
  check_programs(*testbed, {.m = 127, .n = 127, .k = 64, .every_scale = true});
  check_programs(*testbed, {.m = 37, .n = 131, .k = 400, .nan_scales = true});
}

TEST_CASE("F1: K may end at any block of a stage, and no MMA or copy of scales goes past it",
          "[fp4][model]") {
  const auto testbed = Testbed::open_with_model();
  if (!testbed) return;
  struct Design {
    const char* name;
    unsigned blocks;
    unsigned copies_per_run;
    unsigned width;
  };
  for (const Fp4Format format : kFormats) {
    const unsigned block = format == Fp4Format::mxfp4 ? 32 : 16;
    for (unsigned k = block; k <= 256 + block; k += block) {
      Fp4Problem problem(testbed->gpu, {.m = 17, .n = 40, .k = k, .format = format});
      for (const Design design : {Design{"swap", 1, 2, 32}, {"n256", 2, 3, 256}}) {
        const Subject subject = testbed->model->subject(id_of(format, design.name));
        INFO(subject.id() << ", k " << k);
        const model::Report report = run(subject, problem);
        check_sound(report);
        check_none(problem.fault());
        CHECK(report.multiplies == design.blocks * ceil_div(k, 64U));
        CHECK(report.scale_copies == design.blocks * design.copies_per_run * ceil_div(k, 4 * block));
        CHECK(report.largest_n == design.width);
        CHECK((k % 32 != 0 || subject.workspace_bytes(problem.args) == 0));
      }
    }
  }
}

TEST_CASE("the model catches FP4 kernels that are broken on purpose", "[fp4][model]") {
  const auto testbed = Testbed::open_with_model();
  if (!testbed) return;
  Fp4Problem nvfp4(testbed->gpu, spec_for_mutants(Fp4Format::nvfp4));
  Fp4Problem mxfp4(testbed->gpu, spec_for_mutants(Fp4Format::mxfp4));
  const auto problem_of = [&](const Mutant& mutant) -> Fp4Problem& {
    return mutant.format == Fp4Format::mxfp4 ? mxfp4 : nvfp4;
  };

  // Compiling takes most of the time, so all compile at once.
  std::list<ModelEngine> engines;
  std::vector<std::future<Subject>> subjects;
  for (const Mutant& mutant : kMutants) {
    const Subject subject = engines.emplace_back(testbed->gpu, std::vector{mutant.edit})
                                .subject(id_of(mutant.format, mutant.design));
    subjects.push_back(std::async(std::launch::async, [subject, args = problem_of(mutant).args] {
      (void)subject.workspace_bytes(args);
      return subject;
    }));
  }
  for (std::size_t i = 0; i < kMutants.size(); ++i) {
    const Mutant& mutant = kMutants[i];
    const model::Report report = run(subjects[i].get(), problem_of(mutant), mutant.max_sms);
    INFO(mutant.name << ", faults " << report.faults);
    if (mutant.faults != 0) {
      CHECK((report.faults & mutant.faults) != 0);
    } else {
      CHECK(report.faults == 0);
      CHECK_FALSE(problem_of(mutant).fault().empty());
    }
  }
}

}  // namespace ingot::test::fp4_on_model
