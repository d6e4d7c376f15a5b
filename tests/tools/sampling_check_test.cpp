// The benchmark's judge of sampling, against a sampler that works in FP32 on the host.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/sampling/philox.h"
#include "tests/support/catch.h"
#include "tools/bench/number_formats.h"
#include "tools/bench/sampling/problem.h"

namespace ingot::test::sampling_check {
namespace {

using bench::Filters;
using bench::KeptSet;
using bench::Ranking;
using bench::SamplingProblem;
using bench::SamplingShape;
using std::size_t;
using Input = SamplingShape::Input;
using Output = SamplingShape::Output;
using Floats = std::vector<float>;
using Tokens = std::vector<std::int32_t>;

constexpr std::uint64_t kSeed = 7;

Floats filtered_in_fp32(const Floats& row, bool logits, const Filters& filters, bool joint = false) {
  Floats sorted = row;
  std::ranges::sort(sorted, std::greater{});
  const auto weight = [&](float x) {
    return logits ? std::exp2((x - sorted[0]) * (1.442695041F / filters.temperature)) : std::max(x, 0.0F);
  };
  const float lowest = filters.top_k > 0 ? sorted[static_cast<size_t>(filters.top_k) - 1] : sorted.back();
  double total = 0;
  for (const float x : sorted) total += joint || x >= lowest ? weight(x) : 0;
  float least = filters.min_p * weight(sorted[0]);
  double above = 0;
  for (size_t i = 0; filters.top_p < 1 && above < filters.top_p * total; ++i) {
    above += weight(sorted[i]);
    if (above >= filters.top_p * total) least = std::max(least, weight(sorted[i]));
  }
  Floats result;
  for (const float x : row) result.push_back(x >= lowest && weight(x) >= least ? weight(x) : 0);
  const auto sum = static_cast<float>(std::accumulate(result.begin(), result.end(), 0.0));
  for (float& probability : result) probability /= sum;
  return result;
}

double uniform(size_t request, size_t block = 0) {
  return std::ldexp(static_cast<double>(kernels::sampling::philox(kSeed, {0, block << 32 | request}).low),
                    -64);
}

std::int32_t draw(const Floats& probabilities, double point) {
  size_t token = 0;
  for (double sum = probabilities[0]; sum <= point;) sum += probabilities.at(++token);
  return static_cast<std::int32_t>(token);
}

template <class T>
size_t wrong_in(const SamplingProblem& problem, const std::vector<T>& output) {
  REQUIRE(output.size() * sizeof(T) == problem.shape().output_bytes());
  return problem.count_wrong(
      {reinterpret_cast<const std::uint8_t*>(output.data()), output.size() * sizeof(T)});
}

Floats rows_of(const SamplingProblem& problem, const Filters& filters, bool joint) {
  Floats rows;
  for (size_t row = 0; row < problem.shape().batch; ++row) {
    const Floats more = filtered_in_fp32(problem.input_row(row).values,
                                         problem.shape().input == Input::logits, filters, joint);
    rows.insert(rows.end(), more.begin(), more.end());
  }
  return rows;
}

Tokens tokens_of(const Floats& rows, size_t vocabulary) {
  Tokens tokens;
  for (size_t at = 0; at < rows.size(); at += vocabulary) {
    tokens.push_back(draw({rows.data() + at, rows.data() + at + vocabulary}, uniform(tokens.size())));
  }
  return tokens;
}

}  // namespace

TEST_CASE("the sampling benchmark passes right tokens and rows, and fails those of other filters") {
  struct Setting {
    Filters right;
    Filters wrong;
    bool joint = false;
  };
  const std::vector<Setting> settings = {{{}, {.top_p = 0.9F}},
                                         {{.top_k = 5}, {.top_k = 7}},
                                         {{.top_p = 0.9F}, {.top_p = 0.8F}},
                                         {{.min_p = 0.1F}, {.min_p = 0.2F}},
                                         {{.top_k = 9, .top_p = 0.8F}, {.top_k = 9}},
                                         {{.top_k = 9, .top_p = 0.8F}, {.top_p = 0.8F}, true}};
  bench::RowSource source(kSeed);
  for (const Input input : {Input::probabilities, Input::logits}) {
    for (const InputType type : {InputType::fp32, InputType::bf16, InputType::fp16}) {
      for (auto [right, wrong, joint] : settings) {
        if (input == Input::logits) right.temperature = wrong.temperature = 0.8F;
        SamplingShape shape{input, Output::token, type, 20, 301, 0, 2, right, joint};
        const SamplingProblem draws(shape, source);
        shape.output = Output::probabilities;
        const SamplingProblem writes(shape, source);
        const Floats right_rows = rows_of(writes, right, joint);
        const Floats wrong_rows = rows_of(writes, wrong, joint);
        CHECK(wrong_in(writes, right_rows) == 0);
        CHECK(wrong_in(writes, wrong_rows) > 0);
        CHECK(wrong_in(draws, tokens_of(right_rows, 301)) == 0);
        CHECK(wrong_in(draws, tokens_of(wrong_rows, 301)) > 0);
      }
    }
  }
}

TEST_CASE("the sampling benchmark passes any token of a step that the filters keep") {
  bench::RowSource source(kSeed);
  const SamplingProblem step(
      {Input::logits, Output::token, InputType::fp32, 1, 100, 0, 1, {.top_k = 5}, false, true}, source);
  size_t wrong = 0;
  for (std::int32_t token = -1; token <= 100; ++token) wrong += wrong_in(step, Tokens{token});
  CHECK(wrong == 102 - 5);
}

TEST_CASE("the sampling benchmark notices one wrong token or element") {
  bench::RowSource source(kSeed);
  SamplingShape shape{Input::logits, Output::token, InputType::fp32, 18, 1000, 0, 1, {.top_k = 50}};
  const SamplingProblem draws(shape, source);
  const Floats rows = rows_of(draws, shape.filters, false);
  Tokens tokens = tokens_of(rows, 1000);
  const std::int32_t right = tokens[17];
  for (tokens[17] = -2; tokens[17] <= 1000; ++tokens[17]) {
    REQUIRE(wrong_in(draws, tokens) == (tokens[17] == right ? 0U : 1U));
  }

  shape.output = Output::probabilities;
  const SamplingProblem writes(shape, source);
  for (const size_t row : {5U, 17U}) {
    const auto [least, most] = std::minmax_element(&rows[row * 1000], &rows[row * 1000 + 999]);
    for (const auto& [place, value] :
         {std::pair{most, *most * 1.0001F}, {most, 0.0F}, {most, NAN}, {least, 1e-30F}}) {
      Floats spoilt = rows;
      spoilt[static_cast<size_t>(place - rows.data())] = value;
      CHECK(wrong_in(writes, spoilt) == 1);
    }
  }

  shape.output = Output::masked_logits;
  shape.type = InputType::bf16;
  const SamplingProblem masks(shape, source);
  const auto masked = [&](std::int32_t top_k) {
    Floats logits = rows_of(masks, {.top_k = top_k}, false);
    for (size_t i = 0; i < logits.size(); ++i) {
      logits[i] = logits[i] > 0 ? masks.input_row(i / 1000).values[i % 1000] : -INFINITY;
    }
    return bench::encode(shape.type, logits);
  };
  CHECK(wrong_in(masks, masked(50)) == 0);
  CHECK(wrong_in(masks, masked(51)) > 0);
}

TEST_CASE("a cut within rounding of a token may fall on either side of it, and no other cut may") {
  const Floats row = {0.5F, 0.125F, 0.3125F, 0.0625F};
  const Floats two = filtered_in_fp32(row, false, {.top_k = 2});
  const Floats three = filtered_in_fp32(row, false, {.top_k = 3});
  const auto allowed = [&](const Filters& filters) {
    const KeptSet kept(row, Ranking(row, false), filters);
    // At this point the second token is drawn if it is kept, and the first if not.
    CHECK(kept.allows_draw(0, 0.6) == kept.allows_probabilities(two));
    CHECK(kept.allows_draw(1, 0.6) == kept.allows_probabilities(three));
    CHECK_FALSE(kept.allows_draw(3, 1));
    return std::string(kept.allows_probabilities(two) ? "2" : "") +
           (kept.allows_probabilities(three) ? "3" : "");
  };
  for (const float side : {0.0F, 1.0F}) {
    CHECK(allowed({.top_p = std::nextafter(0.8125F, side)}) == "23");
    CHECK(allowed({.min_p = std::nextafter(0.25F, side)}) == "23");
  }
  CHECK(allowed({.top_p = 0.8124F}) == "2");
  CHECK(allowed({.top_p = 0.8126F}) == "3");
  CHECK(allowed({.min_p = 0.2501F}) == "2");
  CHECK(allowed({.min_p = 0.2499F}) == "3");

  // The last two logits differ, but their weights in FP32 do not.
  const Floats logits = {1, 2e-9F, 1e-9F};
  const Floats tied = filtered_in_fp32(logits, true, {.top_p = 0.7F});
  REQUIRE(tied[2] > 0);
  CHECK(KeptSet(logits, Ranking(logits, true), {.top_p = 0.7F}).allows_probabilities(tied));
}

TEST_CASE("the sampling benchmark takes the first maximum for greedy") {
  const Floats row = {1, 3, 3};
  const KeptSet kept(row, Ranking(row, true), {.temperature = 0});
  CHECK(kept.allows_draw(1, 0.9));
  CHECK_FALSE(kept.allows_draw(2, 0.9));

  // With no deviation, all tokens tie.
  bench::RowSource source(kSeed);
  const SamplingProblem tied({Input::logits, Output::token, InputType::fp32, 8, 100, 0, 0, {.top_k = 1}},
                             source);
  CHECK(wrong_in(tied, Tokens(8, 0)) == 0);
  CHECK(wrong_in(tied, tokens_of(rows_of(tied, {}, false), 100)) > 0);
}

TEST_CASE("the sampling benchmark judges each step of a chain") {
  bench::RowSource source(kSeed);
  const SamplingProblem problem({Input::drafts, Output::token, InputType::fp32, 40, 300, 4, 2}, source);
  size_t rejections = 0;
  const auto chains = [&](double leniency, bool subtract) {
    Tokens tokens(200, -1);
    for (size_t request = 0; request < 40; ++request) {
      for (size_t position = 0; position <= 4; ++position) {
        Floats target = problem.input_row(request * 5 + position).values;
        std::int32_t& token = tokens[request * 5 + position];
        if (position < 4) {
          const Floats& draft = problem.draft_row(request * 4 + position).values;
          token = problem.draft_tokens()[request * 4 + position];
          const auto at = static_cast<size_t>(token);
          if (uniform(request, position + 1) * draft[at] < leniency * target[at]) continue;
          ++rejections;
          if (subtract) std::ranges::transform(target, draft, target.begin(), std::minus{});
        }
        const auto bits = static_cast<double>(kernels::sampling::philox(kSeed, {0, request}).high);
        token = draw(filtered_in_fp32(target, false, {}), std::ldexp(bits, -64));
        break;
      }
    }
    return tokens;
  };
  Tokens right = chains(1, true);
  CHECK(wrong_in(problem, right) == 0);
  CHECK((rejections > 10 && rejections < 35));
  CHECK(problem.bytes_moved() == (40 + rejections) * 1200 + 800);
  CHECK(wrong_in(problem, chains(1.3, true)) > 0);
  CHECK(wrong_in(problem, chains(0.7, true)) > 0);
  CHECK(wrong_in(problem, chains(1, false)) > 0);
  for (std::int32_t& token : right) {
    token ^= 1 << 20;
    REQUIRE(wrong_in(problem, right) == 1);
    token ^= 1 << 20;
  }
}

}  // namespace ingot::test::sampling_check
