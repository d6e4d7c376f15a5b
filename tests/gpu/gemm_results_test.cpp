// Every program against the float64 reference.
#include <algorithm>

#include "tests/gpu/gemm_specs.h"
#include "tools/bench/grouped_fp8_gemm/tiled_problem.h"

namespace ingot::test {

using bench::Buffer;

TEST_CASE("runs of any length are right at any alignment") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const std::int64_t alignment : {32, 64, 96, 128, 160, 224, 256, 640}) {
    check_all_programs(*testbed, spec_of(kAwkwardRuns, alignment, alignment == 128 ? 0 : 301));
  }
}

TEST_CASE("M7: every count of K blocks is right, and K and N may end inside a block") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmSpec spec = spec_of({5, 40, 200, 20});
  spec.n = 136;
  for (const std::int64_t k :
       {16, 112, 128, 144, 256, 384, 512, 640, 768, 896, 1024, 1152, 2048, 2064, 3200}) {
    spec.k = k;
    check_all_programs(*testbed, spec);
  }
  spec.k = 272;
  for (const std::int64_t n : {8, 56, 64, 72, 128, 248, 264, 384, 1032}) {
    spec.n = n;
    check_all_programs(*testbed, spec);
  }
}

TEST_CASE("both scale layouts are right, dense and strided, whatever M is") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (unsigned choice = 0; choice < 32; ++choice) {
    INFO("choice " << choice);
    GemmSpec spec = spec_of({70, 0, 260, 13}, 128, (choice & 8) != 0 ? 3 : 0);
    spec.n = 264;
    spec.k = (choice & 16) != 0 ? 1296 : 1536;
    spec.a_scale_layout = (choice & 1) != 0 ? ScaleLayout::mn_major : ScaleLayout::k_major;
    spec.b_scale_layout = (choice & 2) != 0 ? ScaleLayout::mn_major : ScaleLayout::k_major;
    spec.gaps = (choice & 4) != 0;
    spec.b_scales_per_row = choice % 3 == 0;
    check_all_programs(*testbed, spec);
  }
}

TEST_CASE("where FP32 is exact, so is every bit of the result", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmSpec spec = spec_of(kAwkwardRuns);
  spec.k = 1152;
  spec.small_integers = true;
  check_all_programs(*testbed, spec);
}

TEST_CASE("M1: one row, one expert with all rows, and thousands of experts are right") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_all_programs(*testbed, spec_of({0, 0, 1}));
  check_all_programs(*testbed, spec_of({0, 4500, 0}));
  check_all_programs(*testbed, spec_of({2200}, 32));
  std::vector<std::int64_t> sparse(2500);
  for (std::size_t expert = 0; expert < sparse.size(); ++expert) {
    sparse[expert] = static_cast<std::int64_t>(expert % 5);
  }
  GemmSpec spec = spec_of(sparse, 32, 9000);
  spec.n = 72;
  spec.k = 48;
  check_all_programs(*testbed, spec);
}

TEST_CASE("runs may come in any order, repeat an expert, and lie between whole blocks of padding") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmSpec spec{.labels = Labels(40'000, -1), .k = 128};
  for (const auto& [start, rows, expert] : {std::tuple{384, 70, 3},
                                            {512, 128, 3},
                                            {640, 5, 3},
                                            {768, 130, 0},
                                            {33'280, 300, 2},
                                            {39'936, 64, 3}}) {
    std::fill_n(spec.labels.begin() + start, rows, expert);
  }
  check_all_programs(*testbed, spec);
}

// Small enough for a race checker, yet every ring wraps and each kind of scale copy runs.
TEST_CASE("a few SMs are right on thin and crowded tiles in turn", "[races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const auto& [k, layout] :
       {std::pair{1536, ScaleLayout::k_major}, {1152, ScaleLayout::mn_major}, {256, ScaleLayout::k_major}}) {
    GemmSpec spec = spec_of({3, 200, 20, 40, 1});
    spec.n = k > 256 ? 256 : 1024;
    spec.k = k;
    spec.a_scale_layout = layout;
    spec.gaps = layout == ScaleLayout::mn_major;
    spec.scale_format = k == 1152 ? ScaleFormat::ue8m0 : ScaleFormat::fp32;
    const GemmProblem problem(testbed->gpu, spec);
    for (const Subject& subject : testbed->subjects(problem.args))
      CHECK(problem.judge(problem.run(subject, 2)).all_right());
  }
}

TEST_CASE("a wrong hint, or none, changes no result") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // Wide enough that the hints lead to several programs.
  GemmSpec spec = spec_of({900, 3, 0, 700});
  spec.n = 4096;
  spec.k = 512;
  GemmProblem problem(testbed->gpu, spec);
  for (const std::optional<std::int64_t> hint :
       {std::optional<std::int64_t>(), {0}, {120}, {150}, {400}, {600}, {1'000'000}}) {
    problem.args.valid_rows = hint;
    CHECK(problem.judge(problem.run(testbed->runtime, testbed->gpu.launch())).all_right());
  }
  CHECK(testbed->runtime.counters().loads >= std::min<std::size_t>(3, testbed->programs().size()));
}

TEST_CASE("M2: padding fetches nothing but its labels, and stores nothing") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmProblem problem(testbed->gpu, {.labels = Labels(5000, -1), .scale_format = ScaleFormat::ue8m0});
  // Any read of these would fault.
  auto* const unmapped = reinterpret_cast<float*>(4096);  // NOLINT(performance-no-int-to-ptr)
  problem.args.a = problem.args.b = problem.args.a_scales = problem.args.b_scales = unmapped;
  for (const Subject& subject : testbed->subjects(problem.args)) {
    CHECK(problem.judge(problem.run(subject)).untouched_padding == 5000);
  }
}

TEST_CASE("M5: live rows have the same bits whether padding holds NaN or zeros") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmSpec spec = spec_of(kAwkwardRuns, 128, 50);
  spec.scale_format = GENERATE(ScaleFormat::fp32, ScaleFormat::ue8m0);
  const GemmProblem with_nan(testbed->gpu, spec);
  spec.nan_padding = false;
  const GemmProblem with_zeros(testbed->gpu, spec);
  for (const Subject& subject : testbed->subjects(with_nan.args)) {
    CHECK((with_nan.run(subject) == with_zeros.run(subject)));
  }
}

TEST_CASE("M6: a NaN scale spoils its own row, or its own expert's 128 columns, and nothing else") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  GemmSpec spec = spec_of({20, 200, 10});
  spec.scale_format = GENERATE(ScaleFormat::fp32, ScaleFormat::ue8m0);
  const GemmProblem problem(testbed->gpu, spec);
  std::vector<std::pair<Subject, Output>> sound;
  for (const Subject& subject : testbed->subjects(problem.args)) {
    sound.emplace_back(subject, problem.run(subject));
  }
  problem.spoil_a_scale(5, 2);
  problem.spoil_b_scale(1, 1, 0);
  for (const auto& [subject, before] : sound) {
    const Output after = problem.run(subject);
    std::size_t surprises = 0;
    for (std::size_t i = 0; i < after.size(); ++i) {
      const std::size_t row = i / 256;
      const bool spoiled = row == 5 || (row >= 128 && row < 328 && i % 256 >= 128);
      if (spoiled ? (after[i] & 0x7FFF) <= 0x7F80 : after[i] != before[i]) ++surprises;
    }
    CHECK(surprises == 0);
  }
}

TEST_CASE("the table of leading labels is right up to its last entry") {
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
  if (lead == subjects.end()) return not_applicable("no program of this GPU has such a table");
  CHECK(problem.judge(problem.run(*lead)).all_right());
}

TEST_CASE("M4: the last row and the last expert are right beyond 2^32 bytes", "[large]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // The activations, the weights, then the output.
  for (bench::GemmShape shape :
       {bench::GemmShape{540'000, 128, 8192, 2}, {1024, 4096, 4096, 260}, {270'000, 8192, 128, 2}}) {
    shape.scale_format = ScaleFormat::ue8m0;
    Labels labels(static_cast<std::size_t>(shape.m), -1);
    std::fill_n(labels.begin(), 10, 0);
    std::fill(labels.begin() + (shape.m - 200) / 128 * 128, labels.end(), shape.groups - 1);
    const bench::TiledGemmProblem problem(testbed->gpu, shape, labels, ScaleLayout::k_major, 1);
    for (const Subject& subject : testbed->subjects(problem.args)) {
      INFO(subject.id() << ", m " << shape.m);
      problem.output.poison();
      subject.run(problem.args);
      CHECK(problem.output.check().correct());
    }
  }
}

TEST_CASE("the benchmark's check and the tests' own both reject wrong results") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const bench::GemmShape shape{1024, 384, 512, 4, 128, 200};
  const bench::TiledGemmProblem on_device(testbed->gpu, shape, bench::random_labels(shape, 1),
                                          ScaleLayout::k_major, 1);
  const auto verdict_after = [&](const GroupedFp8GemmArgs& args) {
    on_device.output.poison();
    grouped_fp8_gemm(testbed->runtime, args, testbed->gpu.launch());
    return on_device.output.check();
  };
  GroupedFp8GemmArgs args = on_device.args;
  CHECK(verdict_after(args).correct());
  args.m = 384;
  CHECK(verdict_after(args).wrong_elements == 50UL * 384);
  args = on_device.args;
  args.b_scale_layout = ScaleLayout::mn_major;
  CHECK(verdict_after(args).wrong_elements > 0);
  const Buffer all_live(testbed->gpu, Labels(1024, 0));
  args.m_indices = all_live.data<std::int32_t>();
  CHECK(verdict_after(args).written_padding == (1024UL - 200) * 384);

  GemmProblem on_host(testbed->gpu, spec_of({50, 50}));
  on_host.args.k -= 64;
  CHECK(on_host.judge(on_host.run(testbed->runtime, testbed->gpu.launch())).wrong == 100);
}

}  // namespace ingot::test
