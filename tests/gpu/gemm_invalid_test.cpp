// Whatever the labels, counts, offsets and scales, a row is right, or it is NaN and check() says why.
#include <random>

#include "tests/gpu/gemm_specs.h"

namespace ingot::test {
namespace {

constexpr std::int32_t kInDoubt = -2;

// Each row's expert, by the written rule.
Labels labels_of_offsets(const Labels& offsets, std::int32_t m) {
  const auto exists = [&](std::int32_t offset) { return offset >= 0 && offset <= m; };
  Labels labels(static_cast<std::size_t>(m), kInDoubt);
  if (exists(offsets.front())) std::fill_n(labels.begin(), offsets.front(), -1);
  if (exists(offsets.back())) std::fill(labels.begin() + offsets.back(), labels.end(), -1);
  std::vector<bool> claimed(labels.size());
  for (std::size_t expert = 0; expert + 1 < offsets.size(); ++expert) {
    const auto [low, high] = std::minmax(offsets[expert], offsets[expert + 1]);
    if (!exists(low) || !exists(high)) continue;
    for (auto row = static_cast<std::size_t>(low); row < static_cast<std::size_t>(high); ++row) {
      labels[row] = claimed[row] || offsets[expert] == high ? kInDoubt : static_cast<std::int32_t>(expert);
      claimed[row] = true;
    }
  }
  return labels;
}

GemmSpec offsets_spec(const Labels& offsets, std::int32_t m) {
  return {.labels = labels_of_offsets(offsets, m),
          .groups = std::ssize(offsets) - 1,
          .layout = GroupLayout::indptr,
          .indices = offsets};
}

GemmSpec counts_spec(const Labels& counts, std::int32_t capacity) {
  GemmSpec spec{.labels = {}, .groups = std::ssize(counts), .layout = GroupLayout::masked, .indices = counts};
  std::int32_t expert = 0;
  for (const std::int32_t count : counts) {
    for (std::int32_t row = 0; row < capacity; ++row)
      spec.labels.push_back(count < 0 || count > capacity ? kInDoubt : row < count ? expert : -1);
    ++expert;
  }
  return spec;
}

// `cause` is part of what check() must say, or empty if it must pass.
void check_rule(Testbed& testbed, GemmSpec spec, std::string_view cause, std::uint32_t status) {
  spec.n = 136;
  spec.k = 128;
  spec.scale_format = ScaleFormat::ue8m0;
  GemmProblem problem(testbed.gpu, spec);
  for (const Subject& subject : testbed.subjects(problem.args)) {
    for (const int max_sms : {0, 2}) {
      INFO(subject.id() << " on " << max_sms << " SMs");
      const bench::Buffer word(testbed.gpu, std::vector<std::uint32_t>{0});
      problem.args.status = word.data<std::uint32_t>();
      const RowCounts rows = problem.judge(problem.run(subject, max_sms));
      CHECK(rows.wrong == 0);
      CHECK(rows.untouched_live == 0);
      CHECK(word.download<std::uint32_t>().front() == status);
      const std::string said = complaint_of(*subject.engine);
      INFO(said);
      CHECK((cause.empty() ? said.empty() : contains(said, cause)));
    }
  }
}

}  // namespace

TEST_CASE("M3: a run may start at any row, and a label that names no expert gives NaN", "[races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_rule(*testbed, {.labels = {0, 1}, .groups = 2}, "", kStatusLabelMisplaced);
  check_rule(*testbed, {.labels = {0, 2, -1, -2}, .groups = 2}, "a label", kStatusLabelOutOfRange);
}

TEST_CASE("M3: any labels give right rows, and NaN in just those whose label is bad") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_rule(*testbed, spec_of({128, 40, 200, 10}), "", 0);
  GemmSpec runs_of_64 = spec_of({64, 64, 320, 1}, 64);
  runs_of_64.alignment = 128;
  check_rule(*testbed, runs_of_64, "", kStatusLabelMisplaced);

  std::mt19937 random(3);
  const Labels choices = {-1, -1, 0, 1, 2, 3, 4, -2, INT32_MAX, INT32_MIN};
  for (unsigned round = 0; round < 14; ++round) {
    INFO("round " << round);
    const bool any_bad = round % 3 == 0;
    GemmSpec spec{.labels = {0, 1, any_bad ? 4 : 2},
                  .alignment = std::array{32, 64, 96, 128, 160, 256, 640}[round % 7]};
    while (spec.labels.size() < (round % 2 == 0 ? 3000 : 300)) {
      const std::size_t rows = 1 + random() % (round % 2 == 0 && random() % 3 != 0 ? 400 : 6);
      spec.labels.insert(spec.labels.end(), rows, choices[random() % (any_bad ? choices.size() : 6)]);
    }
    check_rule(*testbed, spec, any_bad ? "a label" : "",
               kStatusLabelMisplaced | (any_bad ? kStatusLabelOutOfRange : 0));
  }
}

TEST_CASE("M3: a count out of range gives NaN in its own group alone") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_rule(*testbed, counts_spec({40, 0, 7, 40}, 40), "", 0);
  check_rule(*testbed, counts_spec({41, -1, 7, INT32_MAX, 0, 40}, 40), "a masked count",
             kStatusLabelOutOfRange);
}

TEST_CASE("M3: any offsets give right rows, and NaN in just those that they leave in doubt") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  REQUIRE(labels_of_offsets({0, 3, 1, 4}, 5) == Labels{0, kInDoubt, kInDoubt, 2, -1});
  REQUIRE(labels_of_offsets({1, 2, 99, 4, 5}, 5) == Labels{-1, 0, kInDoubt, kInDoubt, 3});
  check_rule(*testbed, offsets_spec({0, 3, 1, 4}, 5), "offsets", kStatusLabelMisplaced);
  check_rule(*testbed, offsets_spec({-5, 40, 40, 47, INT32_MAX}, 87), "offsets", kStatusLabelOutOfRange);

  std::mt19937 random(5);
  constexpr std::int32_t kRows = 700;
  for (unsigned round = 0; round < 10; ++round) {
    INFO("round " << round);
    Labels offsets(round % 2 == 0 ? 6 : 300);
    for (std::int32_t& offset : offsets) offset = static_cast<std::int32_t>(random() % (kRows + 1));
    std::sort(offsets.begin(), offsets.end());
    for (unsigned fault = 0; fault < round % 4; ++fault)
      offsets[random() % offsets.size()] = static_cast<std::int32_t>(random() % (kRows + 400)) - 200;
    const auto [least, most] = std::minmax_element(offsets.begin(), offsets.end());
    const std::uint32_t status = (*least < 0 || *most > kRows ? kStatusLabelOutOfRange : 0) |
                                 (std::is_sorted(offsets.begin(), offsets.end()) ? 0 : kStatusLabelMisplaced);
    check_rule(*testbed, offsets_spec(offsets, kRows), status != 0 ? "offsets" : "", status);
  }
}

TEST_CASE("M6: weight scales that differ within 128 rows are used as given, or give NaN") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (unsigned choice = 0; choice < 4; ++choice) {
    GemmSpec spec = spec_of({20, 70});
    spec.n = 264;
    spec.k = 1152;
    spec.scale_format = kScaleFormats[choice % 2];
    spec.b_scale_layout = choice < 2 ? ScaleLayout::k_major : ScaleLayout::mn_major;
    spec.b_scales_per_row = true;
    GemmProblem problem(testbed->gpu, spec);
    const std::vector<Subject> subjects = testbed->subjects(problem.args);
    std::vector<Output> sound;
    for (const Subject& subject : subjects) {
      sound.push_back(problem.run(subject));
      CHECK(complaint_of(*subject.engine).empty());
    }
    problem.double_b_scale(1, 128 + 77 + choice, 8 - 2 * choice);
    for (std::size_t i = 0; i < subjects.size(); ++i) {
      INFO(subjects[i].id() << ", choice " << choice);
      const Output output = problem.run(subjects[i]);
      const std::string said = complaint_of(*subjects[i].engine);
      if (subjects[i].id().starts_with("bs_") || subjects[i].id() == "split_k") {
        CHECK((problem.judge(output).all_right() && said.empty()));
        continue;
      }
      CHECK(contains(said, "weight scales that differ"));
      std::size_t surprises = 0;
      for (std::size_t at = 0; at < output.size(); ++at) {
        const bool depends = at / 264 >= 128 && at % 264 / 128 == 1;
        surprises += (depends ? std::isnan(from_bf16(output[at])) : output[at] == sound[i][at]) ? 0U : 1U;
      }
      CHECK(surprises == 0);
    }
  }
}

}  // namespace ingot::test
