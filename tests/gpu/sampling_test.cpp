// Every sampling program against the sorted reference, and against the others bit for bit.
#include <algorithm>
#include <cmath>

#include "kernels/sampling/philox.h"
#include "tests/gpu/sampling_batch.h"
#include "tools/bench/number_formats.h"

namespace ingot::test::sampling {
namespace {

using bench::Buffer;
using Words = std::vector<std::uint64_t>;
using std::size_t;

constexpr std::array kScores = {Scores::probabilities, Scores::logits};
constexpr std::array<Filters, 12> kFilters = {{{},
                                               {.temperature = 0.7F, .top_k = 50},
                                               {.top_k = 1},
                                               {.top_k = 3000},
                                               {.top_p = 0.9F},
                                               {.temperature = 1.5F, .top_p = 0.3F},
                                               {.top_k = -1, .top_p = 0},
                                               {.min_p = 0.1F},
                                               {.min_p = 2},
                                               {.top_k = 50, .top_p = 0.8F},
                                               {.top_k = 700, .top_p = 0.5F},
                                               {.top_k = 20, .top_p = 0.95F, .min_p = 0.05F}}};

// Peaked, flat and uniform rows, and one that is mostly masked, under every filter.
std::vector<Row> varied_rows(size_t vocabulary, Scores scores, InputType type) {
  std::vector<Floats> shapes;
  for (const double sigma : {4.0, 1.0, 0.0, 2.0})
    shapes.push_back(random_row(vocabulary, sigma, scores, type));
  for (size_t i = 0; i < vocabulary; ++i) {
    if (i % (vocabulary / 30 + 1) != 0) shapes.back()[i] = scores == Scores::logits ? -INFINITY : 0;
  }
  std::vector<Row> rows;
  for (size_t shape = 0; shape < shapes.size(); ++shape) {
    // On the emulator the shapes share out the filters, in another way for each vocabulary.
    for (size_t i = sized<size_t>(0, (shape + vocabulary) % 4); i < kFilters.size(); i += sized(1U, 4U))
      rows.push_back({shapes[shape], kFilters[i]});
  }
  return rows;
}

// The first token that is kept by only one of the two, or is off by more than FP32 explains; else the size.
size_t first_difference(const float* got, const std::vector<double>& wanted) {
  size_t token = 0;
  while (token < wanted.size() && std::abs(got[token] - wanted[token]) <= 1e-5 * wanted[token]) ++token;
  return token;
}

void check_against_reference(Testbed& testbed, const std::vector<Row>& rows, Scores scores, InputType type,
                             size_t padding, FilterOrder order) {
  const bool logits = scores == Scores::logits;
  const size_t vocabulary = rows.front().values.size();
  INFO(vocabulary << " tokens of type " << static_cast<int>(type) << ", logits " << logits);
  Batch batch(testbed, rows, scores, type, padding);
  batch.from.order = order;
  const SampleArgs state{.seed = {42}, .offset = {vocabulary}};
  const Floats written = batch.filter(batch.launches().front());
  const Drawn drawn = batch.draw(state, batch.launches().front());
  for (size_t row = 0; row < rows.size(); ++row) {
    INFO("row " << row);
    const auto token = static_cast<size_t>(drawn.tokens[row]);
    CHECK(token < vocabulary);
    if (token >= vocabulary) continue;
    const auto& [values, filters] = rows[row];
    const std::vector<double> wanted = filtered(values, logits, filters, order == FilterOrder::joint);
    CHECK(first_difference(&written[row * vocabulary], wanted) == vocabulary);

    const double point =
        std::ldexp(static_cast<double>(kernels::sampling::philox(42, {vocabulary, row}).low), -64);
    if (filters.top_k == 1) {
      CHECK(token == static_cast<size_t>(std::ranges::max_element(values) - values.begin()));
    } else {
      CHECK(token >= token_at(wanted, point - 1e-6));
      CHECK(token <= token_at(wanted, point + 1e-6));
    }
    CHECK(wanted[token] > 0);
    CHECK(drawn.valid[row] == 1);
    const double before_filters =
        filtered(values, logits, {.temperature = filters.temperature}, false)[token];
    CHECK(std::abs(drawn.log_probabilities[row] - std::log(before_filters)) < 2e-5);
  }
  for (const Launch& launch : batch.launches()) {
    INFO(launch.program);
    CHECK((batch.filter(launch) == written));
    const Drawn again = batch.draw(state, launch);
    CHECK(again.tokens == drawn.tokens);
    CHECK(again.log_probabilities == drawn.log_probabilities);
  }
  CHECK(testbed.runtime.counters().invalid_data == 0);
}

}  // namespace

TEST_CASE("P2, P3, P5, P6, P9: kept sets and draws are those of a sorted reference", "[sampling][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const auto check = [&](size_t vocabulary, InputType type, size_t padding, FilterOrder order) {
    for (const Scores scores : kScores) {
      check_against_reference(*testbed, varied_rows(vocabulary, scores, type), scores, type, padding, order);
    }
  };
  check(1, InputType::fp32, 0, FilterOrder::top_k_first);
  check(111, InputType::fp16, 0, FilterOrder::joint);
  check(sized(32000U, 3202U), InputType::fp16, 8, FilterOrder::top_k_first);
  check(50257, InputType::bf16, 2, FilterOrder::joint);
  if (!emulated_target()) check(50257, InputType::fp32, 0, FilterOrder::joint);
  check(sized(129280U, 1000U), InputType::fp32, 0, FilterOrder::top_k_first);
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("cut-offs are found wherever the tokens crowd", "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Scores scores : kScores) {
    constexpr size_t kVocabulary = 151936;
    // A few threads hold all of the greatest tokens.
    Floats sorted = random_row(kVocabulary, 2, scores);
    std::ranges::sort(sorted, std::greater{});
    std::vector<Floats> shapes = {sorted, random_row(kVocabulary, 0.05, scores)};
    if (scores == Scores::logits) {
      // Mostly negative, with cut-offs on the two zeros.
      Floats& row = shapes.emplace_back(random_row(kVocabulary, 1, scores));
      for (size_t i = 0; i < kVocabulary; ++i)
        row[i] = i % 2000 == 7 ? std::copysign(0.0F, row[i]) : row[i] - 4;
    }
    std::vector<Row> rows;
    for (const Floats& shape : shapes) {
      for (const int top_k : {30, 150, 190, 400}) rows.push_back({shape, {.top_k = top_k}});
      rows.push_back({shape, {.top_k = 60, .top_p = 0.7F}});
      rows.push_back({shape, {.top_p = 0.6F}});
    }
    if (scores == Scores::probabilities) {
      // Powers of two have exact masses, even in the lowest bins.
      Floats dyadic(kVocabulary);
      for (size_t i = 0; i < kVocabulary; ++i)
        dyadic[i] = i % 10000 == 0 ? std::ldexp(1.0F, -2 * static_cast<int>(i / 10000)) : 0;
      for (int bits = 11; bits < 25; ++bits) rows.push_back({dyadic, {.top_p = 1 - std::ldexp(1.0F, -bits)}});
      rows.push_back({dyadic, {.top_k = 15}});
    }
    check_against_reference(*testbed, rows, scores, InputType::fp32, 0, FilterOrder::top_k_first);
  }
}

TEST_CASE("rows that no program holds on chip are sampled alike", "[sampling][large]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Scores scores : kScores) {
    const Floats row = random_row(1 << 20, 2, scores);
    check_against_reference(*testbed, {{row, kFilters[0]}, {row, kFilters[1]}, {row, kFilters[10]}}, scores,
                            InputType::fp32, 0, FilterOrder::top_k_first);
  }
}

TEST_CASE("the sampler's exchanges are ordered", "[sampling][races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats values = random_row(33001, 1, Scores::logits);
  Floats sorted = values;
  std::ranges::sort(sorted);
  const std::vector<Row> rows = {
      {values, kFilters[9]}, {values, kFilters[10]}, {values, kFilters[0]}, {sorted, kFilters[9]}};
  const Batch batch(*testbed, rows, Scores::logits);
  Launch launch = batch.launches().front();
  launch.max_sms = 1;
  CHECK(batch.draw({}, launch).tokens == batch.draw({}, batch.launches().back()).tokens);
}

TEST_CASE("P3: cut-offs that fall exactly on a token or on a tie", "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats row = {0.125, 0.375, 0.25, 0.125, 0.0625, 0.0625};
  const auto kept = [&](const Filters& filters, FilterOrder order = FilterOrder::top_k_first) {
    Batch batch(*testbed, {{row, filters}}, Scores::probabilities);
    batch.from.order = order;
    std::string marks;
    for (const float probability : batch.filter(testbed->gpu.launch())) marks += probability > 0 ? 'x' : '.';
    return marks;
  };
  CHECK(kept({.top_k = 2}) == ".xx...");
  CHECK(kept({.top_k = 3}) == "xxxx..");
  CHECK(kept({.top_p = 0.625}) == ".xx...");
  CHECK(kept({.top_p = 0.7F}) == "xxxx..");
  CHECK(kept({.min_p = 0.25}) == "xxxx..");
  CHECK(kept({.top_k = 2, .top_p = 0.5}) == ".x....");
  CHECK(kept({.top_k = 2, .top_p = 0.5}, FilterOrder::joint) == ".xx...");
}

TEST_CASE("top-k masks logits in place, in every type", "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const InputType type : {InputType::bf16, InputType::fp16, InputType::fp32}) {
    Floats rows;
    Floats wanted;
    for (const float shift : {0.0F, -64.0F}) {
      Floats row = random_row(40001, 3, Scores::logits);
      for (float& value : row) value = bench::nearest(type, value + shift);
      const std::vector<double> kept = filtered(row, true, {.top_k = 300}, false);
      for (size_t i = 0; i < row.size(); ++i) wanted.push_back(kept[i] > 0 ? row[i] : -INFINITY);
      rows.insert(rows.end(), row.begin(), row.end());
    }
    const Buffer data(testbed->gpu, bench::encode(type, rows));
    FilterArgs args{
        .from = {2, 40001, data.data(), Scores::logits, type}, .output = data.data(), .output_type = type};
    args.from.top_k.value = 300;
    args.output_scores = Scores::logits;
    filter_tokens(testbed->runtime, args, testbed->pinned("logits_pair"));
    CHECK((data.download<std::uint8_t>() == bench::encode(type, wanted)));
  }
}

TEST_CASE("P1, P3, P4: spoilt rows are flagged, and greedy takes the first maximum", "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const Scores scores : kScores) {
    const float masked = scores == Scores::logits ? -INFINITY : 0;
    const auto row_with = [&](float value, float rest, Filters filters = {.top_k = 5, .top_p = 0.9F}) {
      Floats values(9000, rest);
      values[4321] = values[8999] = value;
      return Row{values, filters};
    };
    std::vector<Row> rows = {row_with(NAN, NAN), row_with(masked, masked), row_with(INFINITY, 1),
                             row_with(1, NAN),   row_with(1, masked),      row_with(1, 0.5, {.top_p = NAN})};
    rows[3].values[4321] = rows[4].values[4321] = masked;
    Tokens tokens = {0, 0, 4321, 8999, 8999, 4321};
    Flags valid = {0, 0, 0, 0, 1, 0};
    if (scores == Scores::logits) {
      for (const float temperature : {0.0F, -1.0F, INFINITY}) {
        rows.push_back(row_with(1, 0.99F, {.temperature = temperature}));
        tokens.push_back(4321);
        valid.push_back(temperature == 0 ? 1 : 0);
      }
    }
    const Batch batch(*testbed, rows, scores);
    for (const Launch& launch : batch.launches()) {
      const Drawn drawn = batch.draw({}, launch);
      CHECK(drawn.tokens == tokens);
      CHECK(drawn.valid == valid);
      const Floats written = batch.filter(launch);
      for (size_t row = 0; row < rows.size(); ++row) {
        INFO("row " << row);
        const auto got = std::span(written).subspan(row * 9000, 9000);
        if (valid[row] == 1) {
          CHECK((got[static_cast<size_t>(tokens[row])] == 1 && std::ranges::count(got, 0.0F) == 8999));
        } else {
          CHECK(std::ranges::all_of(got, [](float value) { return std::isnan(value); }));
        }
      }
    }
    const Buffer indices(testbed->gpu, std::vector<std::int64_t>{4, -1, (std::int64_t{1} << 32) + 4, 2});
    const Buffer wide(testbed->gpu, std::vector<std::int64_t>(4, -1));
    sample(testbed->runtime,
           {.from = batch.from,
            .tokens = wide.data(),
            .indices = indices.data(),
            .index_count = 4,
            .wide_ids = true},
           testbed->gpu.launch());
    CHECK(wide.download<std::int64_t>() == std::vector<std::int64_t>{8999, -1, -1, -1});
  }
}

TEST_CASE("P7, P8: a request's token depends on its own seed and offset alone", "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats values = random_row(32000, 1, Scores::logits);
  const Batch batch(*testbed, {{values, kFilters[0]}, {values, kFilters[4]}, {values, kFilters[9]}},
                    Scores::logits);
  const auto draw = [&](const Tokens& rows, const Words& seeds, const Buffer& offsets, bool advance = false) {
    const Buffer indices(testbed->gpu, rows);
    const Buffer seed_words(testbed->gpu, seeds);
    const SampleArgs args{.seed = {0, seed_words.data<std::uint64_t>(), true},
                          .offset = {0, offsets.data<std::uint64_t>(), true},
                          .advance_offsets = advance,
                          .indices = indices.data(),
                          .index_count = std::ssize(rows)};
    return batch.draw(args, testbed->gpu.launch()).tokens;
  };
  const Buffer offsets(testbed->gpu, Words{7, 8, 9});
  const Tokens first = draw({0, 1, 2}, {1, 2, 3}, offsets, true);
  CHECK(offsets.download<std::uint64_t>() == Words{8, 9, 10});
  CHECK(draw({0, 1, 2}, {1, 2, 3}, offsets) != first);
  CHECK(draw({1}, {2}, {testbed->gpu, Words{8}}) == Tokens{first[1]});
  CHECK(draw({2, 0, 0, 1}, {3, 1, 1, 2}, {testbed->gpu, Words{9, 7, 7, 8}}) ==
        Tokens{first[2], first[0], first[0], first[1]});
}

TEST_CASE("P8: a graph's replays draw afresh, and the same again once the offsets are reset", "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Batch batch(*testbed, std::vector<Row>(4, {random_row(32000, 1, Scores::logits), kFilters[4]}),
                    Scores::logits);
  const Buffer offsets(testbed->gpu, Words(4, 5));
  const Buffer tokens(testbed->gpu, Tokens(4));
  const PreparedSample prepared = prepare_sample(
      testbed->runtime,
      {.from = batch.from, .offset = {0, offsets.data<std::uint64_t>(), true}, .advance_offsets = true},
      testbed->gpu.launch());
  const Graph graph(testbed->gpu,
                    [&] { prepared.launch(testbed->gpu.stream(), {.tokens = tokens.data(), .seed = 9}); });
  const auto replayed = [&] {
    graph.replay();
    return tokens.download<std::int32_t>();
  };
  const Tokens first = replayed();
  const Tokens second = replayed();
  CHECK(first != second);
  CHECK(second == batch.draw({.seed = {9}, .offset = {6}}, testbed->gpu.launch()).tokens);
  offsets.upload(Words(4, 5));
  CHECK(replayed() == first);
}

TEST_CASE("P5: frequencies pass a test that a slightly biased sampler fails", "[sampling][large]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats values = random_row(1000, 1, Scores::logits);
  const Buffer indices(testbed->gpu, Tokens(1 << 20, 0));
  for (const Filters& filters : {kFilters[0], kFilters[1], kFilters[4], kFilters[7], kFilters[10]}) {
    const auto surprise_at = [&](float temperature) {
      Filters used = filters;
      used.temperature = temperature;
      const Batch batch(*testbed, {{values, used}}, Scores::logits);
      const SampleArgs args{.seed = {2026}, .indices = indices.data(), .index_count = 1 << 20};
      return surprise(batch.draw(args, testbed->gpu.launch()).tokens, filtered(values, true, filters, false));
    };
    CHECK(std::abs(surprise_at(filters.temperature)) < 4);
    // A cooler sampler keeps no more tokens, so it is caught by its frequencies alone.
    CHECK(surprise_at(filters.temperature * 0.97F) > 4);
  }
}

}  // namespace ingot::test::sampling
