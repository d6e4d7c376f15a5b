// A server's sampling step: edits, log-probabilities and the verification of drafts.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "tests/gpu/sampling_requests.h"

namespace ingot::test::sampling {
namespace {

using Requests = std::vector<StepRequest>;

constexpr std::array kModes = {LogprobsMode::temperature, LogprobsMode::raw, LogprobsMode::processed};
constexpr std::array<Filters, 7> kMixedFilters = {
    {{0.8F, 50, 0.9F}, {0}, {1.3F, 0, 0.7F}, {1}, {0.9F, 700, 1, 0.01F}, {2, 1}, {1, 5, 0.99F}}};

class Maker {
 public:
  Maker(std::size_t vocabulary, InputType type) : vocabulary_(vocabulary), type_(type) {}

  // Every kind of edit, aimed at the likeliest tokens.
  StepRequest request(std::size_t rows) {
    StepRequest made{.nodes = {},
                     .filters = kMixedFilters[made_++ % kMixedFilters.size()],
                     .seed = random_(),
                     .offset = random_(),
                     .counts = Tokens(vocabulary_),
                     .prompt = mask(),
                     .repetition = 1.3F,
                     .frequency = 0.17F,
                     .presence = -0.4F};
    for (std::size_t row = 0; row < rows; ++row) {
      Node& node = made.nodes.emplace_back(
          Node{random_row(vocabulary_, 3, Scores::logits, type_, static_cast<std::uint32_t>(random_()))});
      node.bitmask = mask();
      node.banned = {-1, likeliest(node.logits), token()};
    }
    for (std::int32_t& count : made.counts)
      count = random_() % 3 == 0 ? static_cast<std::int32_t>(random_() % 9) : 0;
    for (int i = 0; i < 40; ++i) made.bias_tokens.push_back(i % 9 == 0 ? -1 : token());
    made.bias_tokens.insert(made.bias_tokens.end(), 2, static_cast<std::int32_t>(vocabulary_ - 1));
    for (std::size_t i = 0; i < made.bias_tokens.size(); ++i)
      made.biases.push_back(i == 1 ? -INFINITY : 5.1F);
    return made;
  }

  // The first `good` drafts are the target's likeliest tokens, and the others are random.
  StepRequest chain(std::size_t drafts, std::size_t good, bool with_probabilities) {
    StepRequest made = request(drafts + 1);
    made.filters.temperature /= 8;
    Tokens path;
    for (std::size_t i = 0; i < drafts; ++i) {
      const Floats target = edited(made, made.nodes[i], path, PenaltyOrder::bias_first);
      Node& next = made.nodes[i + 1];
      next.draft = path.emplace_back(i < good ? likeliest(target) : token());
      if (!with_probabilities) continue;
      next.drafted_from = random_row(vocabulary_, 1, Scores::probabilities);
      for (float& probability : next.drafted_from) probability /= 2;
      next.drafted_from[static_cast<std::size_t>(next.draft)] += 0.25F;
      next.drafted_from[static_cast<std::size_t>(likeliest(target))] += 0.25F;
    }
    return made;
  }

 private:
  static std::int32_t likeliest(const Floats& row) {
    return static_cast<std::int32_t>(std::ranges::max_element(row) - row.begin());
  }
  std::int32_t token() { return static_cast<std::int32_t>(random_() % vocabulary_); }
  Tokens mask() {
    Tokens words((vocabulary_ + 31) / 32);
    for (std::int32_t& word : words) word = static_cast<std::int32_t>(random_() | random_());
    return words;
  }

  std::size_t vocabulary_;
  InputType type_;
  std::size_t made_ = 0;
  std::mt19937_64 random_{23};
};

std::vector<Reply> checked(Testbed& testbed, const Requests& requests, const StepOptions& options) {
  std::vector<Reply> replies = run_step(testbed, requests, options, testbed.gpu.launch());
  for (std::size_t i = 0; i < requests.size(); ++i) {
    INFO("request " << i << " in mode " << static_cast<int>(options.mode));
    check_reply(requests[i], options, replies[i]);
  }
  CHECK(testbed.runtime.counters().invalid_data == 0);
  return replies;
}

// Every program must give the same bits, with the requests in another order, and so must one alone.
std::vector<Reply> checked_everywhere(Testbed& testbed, Requests requests, const StepOptions& options) {
  std::vector<Reply> replies = checked(testbed, requests, options);
  CHECK((run_step(testbed, {requests.back()}, options, testbed.gpu.launch())[0] == replies.back()));
  std::vector<Reply> turned = replies;
  for (const Launch& launch : launches_of(testbed, "step")) {
    std::rotate(requests.begin(), requests.begin() + 1, requests.end());
    std::rotate(turned.begin(), turned.begin() + 1, turned.end());
    CHECK((run_step(testbed, requests, options, launch) == turned));
  }
  return replies;
}

Floats only(std::size_t token) {
  Floats logits(8, -INFINITY);
  logits[token] = 1;
  return logits;
}

}  // namespace

TEST_CASE("a step edits, draws, reports and verifies as the rule says", "[sampling][step][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Maker maker(9001, InputType::bf16);
  const Requests requests = {maker.chain(2, 1, true), maker.chain(1, 1, true), maker.chain(0, 0, true)};
  const StepOptions options{.mode = LogprobsMode::raw, .type = InputType::bf16, .max_tokens = 3};
  const std::vector<Reply> replies = checked(*testbed, requests, options);
  CHECK(replies[0].accepted == 1);
  Requests flat(3,
                {.nodes = {{random_row(9001, 1, Scores::logits, InputType::bf16)}}, .filters = {1, 0, 0.8F}});
  flat[1].seed = 1;
  flat[2].filters.top_k = 400;
  const std::vector<Reply> of_flat = checked(*testbed, flat, {.type = InputType::bf16, .top_count = 0});
  for (const Launch& launch : launches_of(*testbed, "step")) {
    CHECK((run_step(*testbed, requests, options, launch) == replies));
    CHECK((run_step(*testbed, flat, {.type = InputType::bf16, .top_count = 0}, launch) == of_flat));
  }
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("a step's edits and log-probabilities hold in each order and mode", "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const LogprobsMode mode : kModes) {
    const bool raw = mode == LogprobsMode::raw;
    const StepOptions options{
        .mode = mode,
        .order = raw ? PenaltyOrder::bias_first : PenaltyOrder::bias_last,
        .type = raw ? InputType::fp16 : InputType::fp32,
        .filter_order = mode == LogprobsMode::processed ? FilterOrder::joint : FilterOrder::top_k_first};
    Maker maker(raw ? 4096 : 5003, options.type);
    Requests requests(kMixedFilters.size());
    for (StepRequest& request : requests) request = maker.request(1);
    // Rows with no edits: one of ties, more than a list holds, and one with three tokens.
    Floats row(requests[0].counts.size(), 2);
    row[77] = 3;
    requests.push_back({.nodes = {{row}}, .filters = {1, 9}});
    std::fill(row.begin() + 3, row.end(), -INFINITY);
    requests.push_back({.nodes = {{row}}});
    if (raw) checked_everywhere(*testbed, requests, options);
    if (!raw) checked(*testbed, requests, options);
  }
}

TEST_CASE("a step takes the longest rows", "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const auto& [vocabulary, program] : {std::pair(262144U, "step_x2"), std::pair(1U << 20, "step_x8")}) {
    Maker maker(vocabulary, InputType::fp32);
    Requests requests = {maker.chain(1, 0, true), maker.request(1)};
    requests[1].filters = {1, 0, 0.9F};
    const StepOptions options{.max_tokens = 2};
    CHECK((checked(*testbed, requests, options) ==
           run_step(*testbed, requests, options, testbed->pinned(program))));
  }
}

TEST_CASE("a step tests proposals on a flat row alike, in whatever parts it is read again",
          "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Requests requests(6, {.nodes = {{random_row(90001, 1, Scores::logits)}}, .filters = {1, 0, 0.76F}});
  for (std::size_t i = 0; i < requests.size(); ++i) requests[i].seed = i;
  const StepOptions options{.top_count = 0};
  CHECK((checked(*testbed, requests, options) ==
         run_step(*testbed, requests, options, testbed->pinned("step_x1"))));
}

TEST_CASE("a step draws the same token in each way, whatever it reports", "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // Proposals, floors, and shortlists that hold the kept tokens or overflow.
  const std::vector<Filters> all = {{1, 0, 0.75F},   {1, 0, 0.75F},   {1, 0, 0.75F},       {1, 0, 0.45F},
                                    {1, 0, 0.1F},    {1, 0, 0},       {1, 0, 0.8F, 0.05F}, {1, 0, 1, 0.001F},
                                    {1, 1024, 0.9F}, {1, 6000, 0.5F}, {1, 60, 0.9F, 0.3F}, {1, 0, 1, 0.3F},
                                    {1, 0, 1, 0.2F}, {1, 200, 0.8F}};
  for (const auto& [sigma, order] :
       {std::pair(1.0F, FilterOrder::min_p_first), std::pair(4.0F, FilterOrder::joint)}) {
    Requests requests;
    for (const Filters& filters : all) {
      const auto seed = static_cast<std::uint32_t>(requests.size());
      requests.push_back(
          {{{random_row(10007, sigma, Scores::logits, InputType::bf16, seed)}}, filters, seed});
    }
    StepOptions options{
        .mode = LogprobsMode::processed, .type = InputType::bf16, .filter_order = order, .top_count = 2};
    const std::vector<Reply> replies = checked(*testbed, requests, options);
    options.mode = LogprobsMode::raw;
    options.top_count = 0;
    const std::vector<Reply> of_pair = run_step(*testbed, requests, options, testbed->pinned("step_x2"));
    for (std::size_t i = 0; i < replies.size(); ++i) CHECK(of_pair[i].tokens == replies[i].tokens);
  }
}

TEST_CASE("a step's top-k is exact however the logits are scaled, spread and tied", "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const std::vector<std::function<float(float, float)>> changes = {
      [](float logit, float /*token*/) { return logit * 1e-6F; },
      [](float logit, float /*token*/) { return logit * 1e5F; },
      [](float logit, float /*token*/) { return logit + 3000; },
      [](float logit, float /*token*/) { return std::round(logit); },
      [](float logit, float token) { return token == 5 ? 900 : logit; },
      [](float logit, float token) { return logit - 2 * std::log1p(token); },
      [](float logit, float token) { return token < 700 ? logit : -INFINITY; }};
  Requests requests;
  for (const auto& change : changes) {
    // Logits that close have equal probabilities, and so tie for top-p.
    const float top_p = &change == changes.data() ? 1 : 0.9F;
    Floats row = random_row(36001, 1, Scores::logits);
    for (std::size_t token = 0; token < row.size(); ++token)
      row[token] = change(row[token], static_cast<float>(token));
    for (const std::int32_t top_k : {3, 112, 113})
      requests.push_back({{{row}}, {1, top_k, top_p}, requests.size()});
  }
  const StepOptions options{.mode = LogprobsMode::processed};
  CHECK((checked(*testbed, requests, options) ==
         run_step(*testbed, requests, options, testbed->pinned("step_x1"))));
}

TEST_CASE("a step's edits give the bits of the servers' arithmetic", "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const PenaltyOrder order : {PenaltyOrder::bias_first, PenaltyOrder::bias_last}) {
    Maker maker(3000, InputType::fp32);
    Requests requests;
    Requests by_host;
    for (std::size_t i = 0; i < kMixedFilters.size(); ++i) {
      const StepRequest& request = requests.emplace_back(maker.request(1));
      by_host.push_back(
          {{{edited(request, request.nodes[0], {}, order)}}, request.filters, request.seed, request.offset});
    }
    CHECK((run_step(*testbed, requests, {.order = order}, testbed->gpu.launch()) ==
           run_step(*testbed, by_host, {}, testbed->gpu.launch())));
  }
}

TEST_CASE("a step verifies ragged chains, with and without probabilities", "[sampling][step][races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  for (const bool with_probabilities : {false, true}) {
    Maker maker(301, InputType::fp32);
    Requests requests;
    for (const std::size_t drafts : {4U, 3U, 2U, 1U, 2U, 1U, 0U})
      requests.push_back(maker.chain(drafts, drafts % 2 == 0 && drafts < 4 ? 1 : drafts, with_probabilities));
    requests[3].nodes[1].draft = -1;
    const StepOptions options{
        .mode = with_probabilities ? LogprobsMode::processed : LogprobsMode::temperature,
        .max_tokens = 4,
        .top_count = 3};
    const std::vector<Reply> replies = checked_everywhere(*testbed, requests, options);
    CHECK(replies[1].accepted == 3);
    CHECK(replies[3].accepted == 0);
  }
}

TEST_CASE("a step counts the drafts that it accepts towards the penalties", "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  // Token 2 leads until it has been generated 32 times.
  const Requests requests = {{.nodes = std::vector<Node>(34, {{0, 0, 31.5F, -1}, 2}),
                              .filters = {0},
                              .counts = Tokens(4),
                              .frequency = 1}};
  const Reply reply = checked(*testbed, requests, {.max_tokens = 33, .top_count = 0})[0];
  CHECK((reply.accepted == 32 && reply.tokens[32] == 0));
}

TEST_CASE("a step follows a tree", "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const auto tree = [](std::size_t first, std::size_t second) {
    return StepRequest{{{only(first), -1, 1, -1},
                        {only(0), 4, -1, 2},
                        {only(second), 5, 4, 3},
                        {only(1), 6, -1, -1},
                        {only(2), 7, -1, 5},
                        {only(3), 6, -1, -1}}};
  };
  const std::vector<Reply> replies = checked(*testbed, {tree(5, 6), tree(5, 4), tree(6, 0), tree(7, 0)},
                                             {.tree = true, .max_tokens = 4, .top_count = 2});
  CHECK(replies[0].tokens == Tokens{5, 6, 3, -1});
  CHECK(replies[0].rows == Tokens{0, 2, 5, -1});
  CHECK(replies[1].tokens == Tokens{5, 4, -1, -1});
  CHECK(replies[2].tokens == Tokens{6, 1, -1, -1});
  CHECK(replies[3].tokens == Tokens{7, -1, -1, -1});
}

TEST_CASE("P1: bad data ends a request's step with -1, is counted, and spares the others",
          "[sampling][step]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats even(8, 0.125F);
  const StepRequest good{.nodes = {{only(1), -1, 1}, {only(2), 1, -1, -1, even}},
                         .bias_tokens = {3},
                         .biases = {1},
                         .counts = Tokens(8),
                         .repetition = 2};
  using Spoil = std::function<void(StepRequest&)>;
  // The good request comes last. `standing` is the number of tokens that precede the bad data.
  const auto check_spoilt = [&](const std::vector<Spoil>& spoils, StepOptions options, std::size_t standing,
                                std::initializer_list<std::string_view> causes) {
    Requests requests(spoils.size() + 1, good);
    for (StepRequest& request : requests) {
      if (options.tree) request.nodes[1].drafted_from.clear();
    }
    for (std::size_t i = 0; i < spoils.size(); ++i) spoils[i](requests[i]);
    options.max_tokens = 2;
    options.top_count = 1;
    for (const bool takes_valid : {false, true}) {
      options.takes_valid = takes_valid;
      const std::uint64_t before = testbed->runtime.counters().invalid_data;
      const std::vector<Reply> replies = run_step(*testbed, requests, options, testbed->gpu.launch());
      CHECK(testbed->runtime.counters().invalid_data - before == spoils.size());
      CHECK((replies.back().tokens == Tokens{1, 2} && replies.back().valid == 1));
      for (std::size_t i = 0; i < spoils.size(); ++i) {
        INFO("case " << i << " of " << *causes.begin());
        const Reply& reply = replies[i];
        CHECK(reply.accepted == static_cast<std::int32_t>(standing));
        if (takes_valid) {
          CHECK((reply.valid == 0 && reply.tokens[standing] >= 0 && reply.tokens[standing] < 8));
        } else {
          CHECK((reply.tokens[standing] == -1 && reply.ranks[standing] == 0 &&
                 reply.top_tokens[standing] == -1));
          CHECK(std::isnan(std::bit_cast<float>(reply.log_probabilities[standing])));
        }
      }
    }
    check_error(error_of([&] { testbed->runtime.check(); }), ErrorCode::invalid_data, causes);
  };
  check_spoilt({[](auto& r) { r.bias_tokens = {8}; }, [](auto& r) { r.bias_tokens = {-2}; },
                [](auto& r) { r.biases = {NAN}; }, [](auto& r) { r.biases = {INFINITY}; },
                [](auto& r) { r.nodes[0].banned = {8}; }, [](auto& r) { r.repetition = 0; },
                [](auto& r) { r.frequency = NAN; }, [](auto& r) { r.presence = INFINITY; },
                [](auto& r) { r.filters.temperature = -1; }},
               {}, 0, {"penalty"});
  check_spoilt(
      {[](auto& r) { r.counts[5] = -1; }, [](auto& r) { r.nodes[0].logits[0] = NAN; },
       [](auto& r) { r.nodes[0].logits[0] = INFINITY; }, [](auto& r) { r.nodes[0].bitmask = {~2}; },
       [](auto& r) { r.nodes[1].draft = 8; }, [](auto& r) { r.nodes[1].drafted_from[1] = NAN; },
       [](auto& r) { r.nodes[0].logits[7] = 0, r.nodes[1].draft = 0, r.nodes[1].drafted_from[7] = -1; }},
      {}, 0, {"NaN", "no token", "draft token"});
  // A mask hides NaN from the draw, but not from the raw log-probabilities.
  check_spoilt({[](auto& r) { r.nodes[1].logits[0] = NAN, r.nodes[1].banned = {0}; },
                [](auto& r) { r.nodes[1].banned = {2}; }},
               {.mode = LogprobsMode::raw}, 1, {"NaN", "no token"});
  check_spoilt({[](auto& r) { r.nodes[0].first_child = 2; }, [](auto& r) { r.nodes[0].first_child = 0; },
                [](auto& r) { r.nodes[1].draft = 0, r.nodes[1].next_sibling = 1; }},
               {.tree = true}, 0, {"names no row"});
  const Spoil nothing = [](auto& /*request*/) {};
  check_spoilt({nothing, nothing}, {.slots = {3, -2, -1}}, 0, {"names no row"});
  check_spoilt({nothing, nothing, nothing}, {.offsets = {-1, 2, 99, 6, 8}}, 0, {"offsets"});
}

TEST_CASE("P5: a step's proposals and races follow the filtered row", "[sampling][step][hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats logits = random_row(70, 1, Scores::logits);
  for (const Filters& filters :
       {Filters{}, Filters{1, 0, 0.8F}, Filters{1, 0, 0.5F}, Filters{1, 0, 1, 0.1F}, Filters{1, 50, 0.9F}}) {
    Requests requests(1 << 13, {.nodes = {{logits}}, .filters = filters});
    for (std::size_t i = 0; i < requests.size(); ++i) requests[i].offset = i;
    Tokens tokens;
    for (const Reply& reply : run_step(*testbed, requests, {.top_count = 0}, testbed->gpu.launch()))
      tokens.push_back(reply.tokens[0]);
    CHECK(surprise(tokens, filtered(logits, true, filters, false)) < 4);
    Filters warmer = filters;
    warmer.temperature = 1.3F;
    CHECK(surprise(tokens, filtered(logits, true, warmer, false)) > 4);
  }
}

TEST_CASE("P5: a step's tokens follow the filtered target, whatever the drafts",
          "[sampling][step][hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr std::size_t kRequests = 1 << 13;
  const Floats logits = {1, 0.2F, 0.9F, -3, 0.5F, 0, 1.4F, -0.3F};
  const Floats drafted = {0.3F, 0.05F, 0.1F, 0.2F, 0.05F, 0.1F, 0.1F, 0.1F};
  const StepRequest model{.nodes = {{logits, -1, 1}, {logits, 6, -1, 2}, {logits, 0}},
                          .filters = {0.8F, 6, 0.93F},
                          .counts = Tokens(8),
                          .presence = 0.7F};
  const auto target = [&](const Tokens& path) {
    return filtered(edited(model, model.nodes[0], path, PenaltyOrder::bias_first), true, model.filters,
                    false);
  };
  // Of the first token, and of the second where the first is 6. The drafts are drawn by sample(), with the
  // seeds and offsets of the step.
  const auto surprises = [&](const Floats& real, const Floats& claimed, bool tree) {
    std::vector<std::uint64_t> seeds(kRequests);
    std::iota(seeds.begin(), seeds.end(), 1);
    const bench::Buffer words(testbed->gpu, seeds);
    const bench::Buffer indices(testbed->gpu, Tokens(kRequests, 0));
    const Batch drafter(*testbed, {{real}}, Scores::probabilities);
    Requests requests(kRequests, model);
    for (std::size_t depth = 0; depth < 2; ++depth) {
      const Drawn drafts = drafter.draw({.seed = {0, words.data<std::uint64_t>(), true},
                                         .offset = {depth},
                                         .indices = indices.data(),
                                         .index_count = kRequests},
                                        testbed->gpu.launch());
      for (std::size_t i = 0; i < kRequests; ++i) {
        requests[i].seed = seeds[i];
        if (!tree) requests[i].nodes[depth + 1].draft = drafts.tokens[i];
        requests[i].nodes[depth + 1].drafted_from = claimed;
      }
    }
    Tokens firsts;
    Tokens seconds;
    for (const Reply& reply : run_step(*testbed, requests, {.tree = tree, .max_tokens = 3, .top_count = 0},
                                       testbed->gpu.launch())) {
      firsts.push_back(reply.tokens[0]);
      if (reply.tokens[0] == 6 && reply.accepted > 0) seconds.push_back(reply.tokens[1]);
    }
    CHECK(seconds.size() > kRequests / 16);
    return std::pair(surprise(firsts, target({})), surprise(seconds, target({6})));
  };
  const auto [first, second] = surprises(drafted, drafted, false);
  CHECK((first < 4 && second < 4));
  const auto [first_in_tree, second_in_tree] = surprises(drafted, {}, true);
  CHECK((first_in_tree < 4 && second_in_tree < 4));
  // Drafts that do not come from the probabilities given for them bias the result.
  const Floats other = {0.2F, 0.05F, 0.2F, 0.2F, 0.05F, 0.1F, 0.1F, 0.1F};
  CHECK(surprises(other, drafted, false).first > 4);
}

}  // namespace ingot::test::sampling
