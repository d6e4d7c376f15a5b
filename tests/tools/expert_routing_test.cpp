#include "tools/bench/grouped_fp8_gemm/labels.h"

#include <algorithm>
#include <map>

#include "tests/support/catch.h"
#include "tools/bench/timer.h"

namespace ingot::test {
namespace {

using bench::GemmShape;

// Also checks that the labels keep to the layout.
std::map<std::int32_t, std::int64_t> rows_per_expert(const GemmShape& shape, bool skewed = false) {
  const std::vector<std::int32_t> labels = bench::random_labels(shape, 1, skewed);
  REQUIRE(std::ssize(labels) == shape.m);
  std::map<std::int32_t, std::int64_t> rows;
  bool sound = true;
  for (std::size_t row = 0; row < labels.size(); ++row) {
    if (labels[row] == -1) continue;
    ++rows[labels[row]];
    sound = sound && labels[row] < shape.groups &&
            (row % static_cast<std::size_t>(shape.alignment) == 0 || labels[row] == labels[row - 1]);
  }
  CHECK(sound);
  CHECK(shape.m - std::count(labels.begin(), labels.end(), -1) == shape.valid_rows);
  return rows;
}

}  // namespace

TEST_CASE("a benchmark's token picks distinct experts") {
  CHECK(rows_per_expert({65152, 512, 4096, 512, 128, 10}).size() == 10);
  for (const auto& [expert, rows] : rows_per_expert({32768, 4096, 7168, 8, 128, 32768})) CHECK(rows == 4096);
  const auto prefill = rows_per_expert({98048, 1024, 2048, 256, 128, 65536});
  CHECK(prefill.size() == 256);
  CHECK(std::any_of(prefill.begin(), prefill.end(), [](const auto& expert) { return expert.second > 280; }));
}

TEST_CASE("a skewed load gives the busiest expert many times its share, but no token twice") {
  const GemmShape shape{.m = 10'000 + 256 * 127, .n = 8, .k = 16, .groups = 256, .valid_rows = 10'000};
  const auto busiest = [&](bool skewed) {
    std::int64_t most = 0;
    for (const auto& [expert, rows] : rows_per_expert(shape, skewed)) most = std::max(most, rows);
    return most;
  };
  CHECK(busiest(false) < 2 * 10'000 / 256);
  CHECK(busiest(true) > 10 * 10'000 / 256);
  CHECK(busiest(true) <= 1000);
  const auto few = rows_per_expert({5016, 8, 16, 8, 128, 4000}, true);
  CHECK(std::any_of(few.begin(), few.end(), [](const auto& expert) { return expert.second > 750; }));
}

TEST_CASE("a benchmark's rows fit any m that can hold them") {
  CHECK(rows_per_expert({1000, 8, 16, 100, 96, 1000}).size() == 11);
  CHECK(rows_per_expert({256, 8, 16, 64, 128, 77}).size() == 2);
  CHECK(rows_per_expert({256, 8, 16, 64, 128, 0}).empty());
  CHECK(error_of([] { bench::random_labels({256, 8, 16, 64, 128, 257}, 1); }).argument() == "valid_rows");
}

TEST_CASE("a spread has the median and the extremes") {
  const bench::Spread odd = bench::Spread::of({9, 1, 4});
  CHECK((odd.median == 4 && odd.min == 1 && odd.max == 9));
  CHECK(bench::Spread::of({9, 1, 4, 2}).median == 3);
}

}  // namespace ingot::test
