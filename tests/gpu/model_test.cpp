// The model of tcgen05 itself: that it catches broken kernels, and what it counts in sound ones.
#include "tests/gpu/gemm_specs.h"

namespace ingot::test {
namespace {

constexpr std::string_view kDescriptors = "kernels/common/tcgen05_descriptors.h";
constexpr std::string_view kPipeline = "kernels/gemm/sm100/fp8_pipeline.cuh";
constexpr std::string_view kTensorMemory = "kernels/common/tensor_memory.cuh";
constexpr std::string_view kBlockScaled = "kernels/gemm/sm100/fp8_block_scaled.cuh";

enum class Symptom { none, wrong_rows, leak, fault };

struct Mutant {
  const char* name;
  std::vector<Edit> edits;
  Symptom symptom;
  model::u32 fault = 0;
};

const std::vector<Mutant> kMutants = {
    {"nothing", {}, Symptom::none},
    {"swapped scale ids",
     {{kBlockScaled, "width, byte, byte", "width, byte ^ 1, byte"}},
     Symptom::wrong_rows},
    {"swapped scale addresses",
     {{kBlockScaled, "instruction, token_scales, weight_scales", "instruction, weight_scales, token_scales"}},
     Symptom::wrong_rows},
    {"unpermuted scales", {{kDescriptors, "row % 32 * 4 + row / 32", "row"}}, Symptom::wrong_rows},
    {"a wrong swizzle", {{kDescriptors, "8 * 128, 2)", "8 * 128, 4)"}}, Symptom::wrong_rows},
    {"adding to the last tile's sums",
     {{kBlockScaled, "step > 0 || first_block + byte > 0", "true"}},
     Symptom::fault,
     model::kUnwrittenColumns},
    {"no wait for the result",
     {{kTensorMemory, "accumulator.wait_full();", ""}},
     Symptom::fault,
     model::kLoadBeforeCompletion | model::kUnwrittenColumns},
    {"no fence after that wait",
     {{kTensorMemory, "accumulator.wait_full();\n  tcgen05::fence_after_sync();",
       "accumulator.wait_full();"}},
     Symptom::fault,
     model::kUnfencedLoad},
    {"a descriptor of Hopper's",
     {{kDescriptors, "kVersion = 1", "kVersion = 0"}},
     Symptom::fault,
     model::kBadMatrixDescriptor},
    {"a reserved bit",
     {{kDescriptors, "kUe8m0 = 1U << 23", "kUe8m0 = 1U << 23 | 1U << 6"}},
     Symptom::fault,
     model::kBadInstructionDescriptor},
    {"an illegal shape",
     {{kBlockScaled, "kLanes, width,", "kLanes, width + 256,"}},
     Symptom::fault,
     model::kBadShape},
    {"another warp's lanes",
     {{kBlockScaled, "base, warp * 32,", "base, 0,"}},
     Symptom::fault,
     model::kWrongLanes},
    {"no deallocation",
     {{kPipeline, "if (warp == 0) tcgen05::deallocate", "if (warp == 99) tcgen05::deallocate"}},
     Symptom::leak},
};

}  // namespace

// Every test on Hopper starts by loading this, so it is checked where there is no GPU too.
TEST_CASE("the model's catalogue loads, with only Blackwell's programs", "[model]") {
  const ModelSources sources(Target::sm_90a, {});
  const std::unique_ptr<Engine> engine = sources.new_engine();
  const Manifest& manifest = engine->registry().named("grouped_fp8_gemm").manifest;
  CHECK(manifest.find("fp32_n128") != nullptr);
  CHECK(manifest.find("many_rows") == nullptr);
}

TEST_CASE("the model catches kernels that are broken on purpose", "[model]") {
  const auto testbed = Testbed::open_with_model();
  if (!testbed) return;
  // With one tile for each block, a missing wait cannot run a barrier's phase over and hang.
  GemmSpec spec = spec_of({128, 100});
  spec.k = 512;
  spec.scale_format = ScaleFormat::ue8m0;
  const GemmProblem problem(testbed->gpu, spec);
  for (const Mutant& mutant : kMutants) {
    INFO(mutant.name);
    ModelEngine engine(testbed->gpu, mutant.edits);
    problem.poison();
    const model::Report report = engine.subject("bs_ue8m0_n128").run_on_model(problem.args);
    const RowCounts rows = problem.judge(problem.output());
    INFO("faults " << report.faults << ", wrong rows " << rows.wrong);
    switch (mutant.symptom) {
      case Symptom::none:
        CHECK((report.faults == 0 && report.leaked_columns == 0 && rows.all_right()));
        break;
      case Symptom::wrong_rows: CHECK(rows.wrong > 100); break;
      case Symptom::leak: CHECK(report.leaked_columns >= 512); break;
      case Symptom::fault: CHECK((report.faults & mutant.fault) != 0); break;
    }
  }
}

TEST_CASE("M7: a packed word is copied once for four K blocks, and padding is never multiplied", "[model]") {
  const auto testbed = Testbed::open_with_model();
  if (!testbed) return;
  ModelEngine engine(testbed->gpu);
  struct Program {
    const char* id;
    unsigned tiles;
    unsigned copies_per_word;
    unsigned width;
  };
  for (unsigned blocks = 1; blocks <= 9; ++blocks) {
    // Three spans of 128 rows are live, or five of 64, and ten are padding.
    GemmSpec spec = spec_of({20, 0, 200}, 128, 1300);
    spec.k = std::int64_t{128} * blocks;
    spec.scale_format = ScaleFormat::ue8m0;
    const GemmProblem problem(testbed->gpu, spec);
    for (const Program program : {Program{"bs_ue8m0_n128", 6, 2, 128},
                                  {"bs_ue8m0_n128_run32", 6, 2, 128},
                                  {"bs_ue8m0_n256", 3, 3, 256},
                                  {"bs_ue8m0_n256_run32", 3, 3, 256},
                                  {"bs_ue8m0_n256_lead_prefetch", 3, 3, 256},
                                  {"bs_ue8m0_swap", 10, 2, 64}}) {
      INFO(program.id << ", " << blocks << " K blocks");
      const model::Report report = engine.subject(program.id).run_on_model(problem.args);
      CHECK(report.scale_copies == program.tiles * program.copies_per_word * ((blocks + 3) / 4));
      CHECK(report.multiplies == program.tiles * blocks * 4);
      CHECK(report.largest_n == program.width);
    }
  }
}

TEST_CASE("the table of leading labels is right up to its last entry", "[model]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr std::size_t kTableRows = std::size_t{1792} * 128;
  GemmSpec spec{.labels = Labels(kTableRows, -1), .n = 8, .k = 16};
  std::fill_n(spec.labels.begin(), 3, 2);
  std::fill_n(spec.labels.end() - 256, 256, 1);
  spec.scale_format = ScaleFormat::ue8m0;
  const GemmProblem problem(testbed->gpu, spec);
  const std::vector<Subject> subjects = testbed->subjects(problem.args);
  const auto lead = std::find_if(subjects.begin(), subjects.end(),
                                 [](const Subject& each) { return each.id().ends_with("lead_prefetch"); });
  REQUIRE(lead != subjects.end());
  CHECK(problem.judge(problem.run(*lead)).all_right());
}

}  // namespace ingot::test
