// Problems that several of the GEMM's tests use, and the check of every program on one.
#pragma once

#include <algorithm>

#include "tests/gpu/testbed.h"
#include "tools/bench/grouped_fp8_gemm/labels.h"
#include "tools/bench/grouped_fp8_gemm/problem.h"

namespace ingot::test {

using bench::from_bf16;
using bench::GemmProblem;
using bench::GemmSpec;
using bench::Labels;
using Output = bench::GemmOutput;
using bench::RowCounts;
using bench::ScaleArray;
using Runs = std::vector<std::int64_t>;

// Either side of every box, slab and tile height, and some empty experts.
inline const Runs kAwkwardRuns = {1,  0,  8,   9,   16,  17,  32,  33,  0,   0,
                                  64, 65, 127, 128, 129, 192, 193, 257, 450, 3};

inline constexpr std::array kScaleFormats = {ScaleFormat::fp32, ScaleFormat::ue8m0};

// M ends at the last live row, or `tail` rows of padding later.
inline GemmSpec spec_of(const Runs& runs, std::int64_t alignment = 128, std::size_t tail = 0) {
  Labels labels = bench::contiguous_labels(runs, alignment, 1 << 18);
  labels.erase(
      std::find_if(labels.rbegin(), labels.rend(), [](std::int32_t label) { return label >= 0; }).base(),
      labels.end());
  labels.resize(labels.size() + tail, -1);
  return {.labels = labels, .groups = std::ssize(runs), .alignment = alignment};
}

inline GemmSpec masked_spec(const Runs& runs, std::int64_t capacity) {
  GemmSpec spec{.labels = Labels(runs.size() * static_cast<std::size_t>(capacity), -1),
                .groups = std::ssize(runs),
                .layout = GroupLayout::masked};
  std::int32_t expert = 0;
  for (const std::int64_t rows : runs) {
    std::fill_n(spec.labels.begin() + expert * capacity, rows, expert);
    ++expert;
  }
  return spec;
}

// With `margin` rows of padding at each end.
inline GemmSpec indptr_spec(const Runs& runs, std::size_t margin = 0) {
  GemmSpec spec = spec_of(runs, 1, margin);
  spec.labels.insert(spec.labels.begin(), margin, -1);
  spec.alignment = 128;
  spec.layout = GroupLayout::indptr;
  return spec;
}

// In both scale formats; on the whole GPU, and on so few SMs that every ring wraps many times. The
// block-scaled programs must also agree bit for bit.
inline void check_all_programs(Testbed& testbed, GemmSpec spec) {
  for (const ScaleFormat format : kScaleFormats) {
    spec.scale_format = format;
    const GemmProblem problem(testbed.gpu, spec);
    Output block_scaled;
    for (const Subject& subject : testbed.subjects(problem.args)) {
      for (const int max_sms : {0, 3}) {
        INFO(subject.id() << " on " << max_sms << " SMs: m " << spec.labels.size() << ", n " << spec.n
                          << ", k " << spec.k << ", alignment " << spec.alignment << ", format "
                          << static_cast<int>(format));
        const Output output = problem.run(subject, max_sms);
        const RowCounts rows = problem.judge(output);
        CHECK(rows.wrong == 0);
        CHECK(rows.untouched_live == 0);
        if (!subject.id().starts_with("bs_")) continue;
        if (block_scaled.empty()) block_scaled = output;
        CHECK((output == block_scaled));
      }
    }
  }
  testbed.vouch_for_loaded_programs();
}

}  // namespace ingot::test
