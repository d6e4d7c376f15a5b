// Arbitrary indices, settings and values: each output is right, or else it is invalid and counted.
#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/sampling/philox.h"
#include "runtime/base/error.h"
#include "tests/gpu/sampling_batch.h"
#include "tools/bench/sampling/kept_set.h"

namespace ingot::test::sampling::invalid {
namespace {

using std::size_t;

constexpr std::uint64_t kDrawSeed = 5;
size_t row_count() { return sized(96U, 32U); }

template <class T>
T one_of(std::mt19937& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

// About half have a bad setting or a bad value. The rest have values and settings at their limits.
std::vector<Row> arbitrary_rows(std::mt19937& random, size_t vocabulary, Scores scores, InputType type) {
  const bool logits = scores == Scores::logits;
  const float masked = logits ? -INFINITY : 0;
  const Floats shape = random_row(vocabulary, 2, scores, type);
  std::vector<Row> rows(row_count(), {shape});
  for (auto& [values, filters] : rows) {
    std::ranges::shuffle(values, random);
    const float maximum = std::ranges::max(values);
    for (const float value : {masked, -0.0F, maximum}) values[random() % vocabulary] = value;
    if (random() % 10 == 0) std::ranges::fill(values, one_of(random, {masked, masked, NAN}));
    if (random() % 3 == 0) {
      values[one_of<size_t>(random, {0, random() % vocabulary, vocabulary - 1})] =
          one_of(random, {NAN, -NAN, INFINITY, -INFINITY, -0.25F});
    }
    filters = {.temperature = logits ? one_of(random, {0.0F, 0.5F, 1.0F, 2.0F}) : 1,
               .top_k = one_of(random, {INT32_MIN, -1, 0, 1, 2, 300, INT32_MAX}),
               .top_p = one_of(random, {-INFINITY, 0.0F, 0.3F, 0.9F, 1.0F, INFINITY}),
               .min_p = one_of(random, {-1.0F, 0.0F, 0.0F, 0.1F, INFINITY})};
    if (random() % 12 == 0) (random() % 2 == 0 ? filters.top_p : filters.min_p) = NAN;
    if (logits && random() % 12 == 0) filters.temperature = one_of(random, {-1.0F, NAN, INFINITY});
  }
  return rows;
}

struct Diagnosis {
  Diagnosis(const Floats& values, const Filters& filters, bool logits)
      : bad_setting(!(filters.temperature >= 0) || std::isinf(filters.temperature) ||
                    std::isnan(filters.top_p) || std::isnan(filters.min_p)) {
    const float least = logits ? -INFINITY : 0;
    float maximum = least;
    for (size_t token = 0; token < values.size(); ++token) {
      bad_value = bad_value || !(values[token] >= least);
      if (!(values[token] > maximum)) continue;
      maximum = values[token];
      first_maximum = static_cast<std::int32_t>(token);
    }
    drawable = !bad_setting && maximum != least && !std::isinf(maximum);
  }

  [[nodiscard]] bool sound() const { return drawable && !bad_value; }

  bool bad_setting;
  bool bad_value = false;
  bool drawable = false;
  std::int32_t first_maximum = 0;
};

std::string describe(const Filters& filters, const Diagnosis& row) {
  return fmt::format("temperature {}, top_k {}, top_p {}, min_p {}; bad value {}, drawable {}, maximum at {}",
                     filters.temperature, filters.top_k, filters.top_p, filters.min_p, row.bad_value,
                     row.drawable, row.first_maximum);
}

bool all_nan(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isnan(value); });
}

// Returns whether the token is invalid.
bool check_token(const Drawn& drawn, size_t place, const Floats& values, Filters filters, bool logits,
                 bool stands_in, bool tolerant) {
  const Diagnosis row(values, filters, logits);
  const std::int32_t token = drawn.tokens[place];
  INFO("token " << token << ": " << describe(filters, row));
  if (!row.sound() && !stands_in && (!tolerant || row.bad_setting)) {
    CHECK(token == -1);
    CHECK(std::isnan(drawn.log_probabilities[place]));
  } else if (!row.drawable) {
    CHECK(token == row.first_maximum);
    CHECK(std::isnan(drawn.log_probabilities[place]));
  } else {
    if (filters.top_k == 1) filters.temperature = 0;
    const auto bits = static_cast<double>(kernels::sampling::philox(kDrawSeed, {0, place}).low);
    CHECK(bench::KeptSet(values, {values, logits}, filters).allows_draw(token, std::ldexp(bits, -64)));
    CHECK(std::isfinite(drawn.log_probabilities[place]));
  }
  return !row.sound();
}

void check_draws(Testbed& testbed, std::mt19937& random, const std::vector<Row>& rows, const Batch& batch) {
  Tokens indices(row_count());
  for (std::int32_t& index : indices) {
    index = random() % 8 == 0
                ? one_of(random, {-1, static_cast<std::int32_t>(row_count()), INT32_MIN, INT32_MAX})
                : static_cast<std::int32_t>(random() % row_count());
  }
  const bench::Buffer on_gpu(testbed.gpu, indices);
  for (const auto& [takes_valid, tolerant, per_token] :
       {std::array{false, false, false}, std::array{true, false, false}, std::array{false, true, true}}) {
    INFO("valid " << takes_valid << ", tolerant " << tolerant << ", per token " << per_token);
    const SampleArgs args{.seed = {kDrawSeed},
                          .indices = on_gpu.data(),
                          .index_count = std::ssize(indices),
                          .settings_per_token = per_token,
                          .tolerate_spoilt_rows = tolerant};
    const std::uint64_t before = testbed.runtime.counters().invalid_data;
    const Drawn drawn = batch.draw(args, batch.launches().front(), takes_valid);
    std::uint64_t invalid = 0;
    for (size_t place = 0; place < row_count(); ++place) {
      INFO("place " << place << ", index " << indices[place]);
      const auto index = static_cast<size_t>(indices[place]);
      if (index >= row_count()) CHECK(drawn.tokens[place] == (takes_valid ? 0 : -1));
      const bool bad = index >= row_count() ||
                       check_token(drawn, place, rows[index].values, rows[per_token ? place : index].filters,
                                   batch.from.scores == Scores::logits, takes_valid, tolerant);
      if (takes_valid) CHECK(drawn.valid[place] == (bad ? 0 : 1));
      invalid += bad ? 1 : 0;
    }
    for (const Launch& launch : batch.launches()) {
      INFO(launch.program);
      CHECK(batch.draw(args, launch, takes_valid).tokens == drawn.tokens);
    }
    CHECK(testbed.runtime.counters().invalid_data - before == invalid * (1 + batch.launches().size()));
  }
}

void check_filters(Testbed& testbed, const std::vector<Row>& rows, const Batch& batch) {
  const bool logits = batch.from.scores == Scores::logits;
  for (const Launch& launch : {batch.launches().front(), batch.launches().back()}) {
    const std::uint64_t before = testbed.runtime.counters().invalid_data;
    const Floats written = batch.filter(launch);
    std::uint64_t invalid = 0;
    for (size_t index = 0; index < row_count(); ++index) {
      const auto& [values, filters] = rows[index];
      const Diagnosis row(values, filters, logits);
      INFO(launch.program << " filters row " << index << ": " << describe(filters, row));
      const auto got = std::span(written).subspan(index * values.size(), values.size());
      CHECK((row.sound() ? bench::KeptSet(values, {values, logits}, filters).allows_probabilities(got)
                         : all_nan(got)));
      invalid += row.sound() ? 0 : 1;
    }
    CHECK(testbed.runtime.counters().invalid_data - before == invalid);
  }
}

}  // namespace

TEST_CASE("P1, P4: any row, setting or index gives a right result, or an invalid one that is counted",
          "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  std::mt19937 random(16);
  for (const auto& [vocabulary, type] : {std::pair{size_t{5}, InputType::fp32},
                                         {1003, InputType::bf16},
                                         {sized(33001U, 5001U), InputType::fp32}}) {
    for (const Scores scores : {Scores::probabilities, Scores::logits}) {
      INFO(vocabulary << " tokens, logits " << (scores == Scores::logits));
      const std::vector<Row> rows = arbitrary_rows(random, vocabulary, scores, type);
      const Batch batch(*testbed, rows, scores, type, 3);
      check_draws(*testbed, random, rows, batch);
      check_filters(*testbed, rows, batch);
    }
  }
  check_error(error_of([&] { testbed->runtime.check(); }), ErrorCode::invalid_data,
              {"sampling met an index", "holds NaN", "no token to draw", "temperature"});
}

TEST_CASE("masking takes infinite logits, and turns only a row with NaN into NaN", "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Filters two{.top_k = 2};
  Batch batch(*testbed, {{{1, INFINITY, 2}, two}, {Floats(3, -INFINITY), two}, {{1, NAN, 2}, two}},
              Scores::logits);
  batch.from.temperature = batch.from.top_p = {1};
  batch.from.min_p = {};
  const Floats written = batch.filter(testbed->gpu.launch(), Scores::logits);
  CHECK(Floats(written.begin(), written.begin() + 6) ==
        Floats{-INFINITY, INFINITY, 2, -INFINITY, -INFINITY, -INFINITY});
  CHECK(all_nan(std::span(written).subspan(6)));
  CHECK(testbed->runtime.counters().invalid_data == 1);
}

}  // namespace ingot::test::sampling::invalid
