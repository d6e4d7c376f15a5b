// Chain speculative sampling, against the rule worked out on the host.
#include <algorithm>
#include <cmath>
#include <random>

#include "kernels/sampling/philox.h"
#include "tests/gpu/sampling_batch.h"
#include "tools/bench/number_formats.h"

namespace ingot::test::sampling {
namespace {

using bench::Buffer;
using std::size_t;

constexpr std::uint64_t kSeed = 11;
constexpr std::uint64_t kOffset = 3;
constexpr std::int32_t kEarlierCount = 100;

struct Request {
  std::vector<Floats> drafts;
  Tokens tokens;
  std::vector<Floats> targets;
};

struct Chains {
  Tokens tokens;
  Tokens emitted;
  Tokens accepted;
  Flags valid;

  bool operator==(const Chains&) const = default;
};

// Draft rows are padded, and target rows are not.
Chains run(Testbed& testbed, const std::vector<Request>& requests, const Launch& launch,
           InputType type = InputType::fp32, bool takes_valid = true) {
  constexpr std::int64_t kPadding = 4;
  Floats drafts;
  Floats targets;
  Tokens proposed;
  for (const Request& request : requests) {
    for (const Floats& row : request.drafts) {
      drafts.insert(drafts.end(), row.begin(), row.end());
      drafts.resize(drafts.size() + kPadding, NAN);
    }
    for (const Floats& row : request.targets) targets.insert(targets.end(), row.begin(), row.end());
    proposed.insert(proposed.end(), request.tokens.begin(), request.tokens.end());
  }
  const Buffer draft_rows(testbed.gpu, bench::encode(type, drafts));
  const Buffer target_rows(testbed.gpu, bench::encode(type, targets));
  const Buffer draft_tokens(testbed.gpu, proposed);
  const Buffer tokens(testbed.gpu, Tokens(proposed.size() + requests.size(), -2));
  const Buffer emitted(testbed.gpu, Tokens(requests.size(), kEarlierCount));
  const Buffer accepted(testbed.gpu, Tokens(requests.size(), kEarlierCount));
  const Buffer valid(testbed.gpu, Flags(requests.size(), 2));
  const std::int64_t vocabulary = std::ssize(requests[0].targets[0]);
  sample_chain(testbed.runtime,
               {.batch = std::ssize(requests),
                .drafts = std::ssize(requests[0].tokens),
                .vocabulary = vocabulary,
                .draft_probabilities = draft_rows.data(),
                .draft_tokens = draft_tokens.data<std::int32_t>(),
                .target_probabilities = target_rows.data(),
                .tokens = tokens.data<std::int32_t>(),
                .input_type = type,
                .draft_row_stride = vocabulary + kPadding,
                .seed = {kSeed},
                .offset = {kOffset},
                .emitted_counts = emitted.data<std::int32_t>(),
                .accepted_counts = accepted.data<std::int32_t>(),
                .valid = takes_valid ? valid.data<std::uint8_t>() : nullptr},
               launch);
  return {tokens.download<std::int32_t>(), emitted.download<std::int32_t>(),
          accepted.download<std::int32_t>(), valid.download<std::uint8_t>()};
}

double uniform(std::uint64_t bits) { return std::ldexp(static_cast<double>(bits), -64); }

bool is_spoilt(const Floats& row) {
  return std::ranges::any_of(row, [](float value) { return value < 0 || !std::isfinite(value); });
}

// Returns whether the request is sound. If it is not, the call must have taken no `valid`.
bool check_request(const Request& request, size_t index, const Chains& got) {
  const size_t count = request.tokens.size();
  size_t emitted = 0;
  size_t accepted = 0;
  bool rejected = false;
  bool sound = true;
  for (size_t i = 0; i < count; ++i) {
    const auto token = static_cast<size_t>(request.tokens[i]);
    if (token >= request.drafts[i].size()) {
      if (!rejected) sound = request.tokens[i] < 0;
      break;
    }
    const float draft = request.drafts[i][token];
    const float target = request.targets[i][token];
    const bool possible = draft >= 0 && draft <= 1 && target >= 0 && target <= 1;
    const auto passes = [&](std::uint64_t bits) { return possible && uniform(bits) * draft < target; };
    const auto random = kernels::sampling::philox(kSeed, {kOffset, (i + 1) << 32 | index});
    if (!rejected) {
      rejected = !passes(random.low);
      if (rejected) sound = possible && !is_spoilt(request.drafts[i]);
      if (!rejected) ++emitted;
    }
    if (!rejected || passes(random.high)) ++accepted;
  }
  const Floats& target = request.targets[emitted];
  sound = sound && !is_spoilt(target) && std::ranges::max(target) > 0;
  INFO("request " << index << " emits " << emitted << ", rejected " << rejected << ", sound " << sound);
  CHECK(got.emitted[index] == kEarlierCount + static_cast<int>(emitted));
  CHECK(got.accepted[index] == kEarlierCount + static_cast<int>(accepted));

  const auto first = got.tokens.begin() + static_cast<std::ptrdiff_t>(index * (count + 1));
  const Tokens tokens(first, first + static_cast<std::ptrdiff_t>(count + 1));
  Tokens wanted = request.tokens;
  wanted.resize(emitted);
  if (sound) wanted.push_back(tokens[emitted]);
  wanted.resize(count + 1, -1);
  CHECK(tokens == wanted);
  if (!sound) return false;

  Floats residual = target;
  for (size_t i = 0; rejected && i < residual.size(); ++i) residual[i] -= request.drafts[emitted][i];
  const std::vector<double> probabilities =
      filtered(std::ranges::max(residual) > 0 ? residual : target, false, {}, false);
  const double point = uniform(kernels::sampling::philox(kSeed, {kOffset, index}).high);
  const auto last = static_cast<size_t>(tokens[emitted]);
  CHECK(last >= token_at(probabilities, point - 1e-6));
  CHECK(last <= token_at(probabilities, point + 1e-6));
  CHECK((last < probabilities.size() && probabilities[last] > 0));
  return true;
}

// Request i has drafts that equal their targets up to position i * stride, so chains end everywhere.
void check_chains(Testbed& testbed, size_t vocabulary, size_t drafts, size_t stride, InputType type) {
  INFO(vocabulary << " tokens, " << drafts << " drafts");
  const Floats row = random_row(vocabulary, 1.5, Scores::probabilities, type);
  size_t turns = 0;
  const auto another_row = [&] {
    Floats turned = row;
    std::rotate(turned.begin(), turned.begin() + static_cast<std::ptrdiff_t>(++turns * 37 % vocabulary),
                turned.end());
    return turned;
  };
  std::vector<Request> requests;
  for (size_t agreed = 0; agreed <= drafts; agreed += stride) {
    Request& request = requests.emplace_back();
    for (size_t i = 0; i < drafts; ++i) {
      const Floats& draft = request.drafts.emplace_back(another_row());
      request.targets.push_back(i < agreed ? draft : another_row());
      const auto likeliest = std::ranges::max_element(draft) - draft.begin();
      request.tokens.push_back(static_cast<std::int32_t>(
          i == agreed ? likeliest
                      : std::ranges::find_if(draft, [](float p) { return p > 0; }) - draft.begin()));
    }
    request.targets.push_back(another_row());
  }
  const std::vector<Launch> launches = launches_of(testbed, "chain");
  const Chains got = run(testbed, requests, launches.front(), type);
  for (size_t index = 0; index < requests.size(); ++index) CHECK(check_request(requests[index], index, got));
  CHECK(got.valid == Flags(requests.size(), 1));
  CHECK(testbed.runtime.counters().invalid_data == 0);
  for (const Launch& launch : launches) CHECK((run(testbed, requests, launch, type) == got));
}

}  // namespace

TEST_CASE("chains are accepted, cut and completed as the rule says", "[sampling][proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  check_chains(*testbed, 151936, 3, 1, InputType::fp32);
  check_chains(*testbed, 50257, 4, 1, InputType::bf16);
  check_chains(*testbed, 32000, 2, 1, InputType::fp16);
  check_chains(*testbed, 111, 96, 8, InputType::fp32);
  check_chains(*testbed, 1000, 0, 1, InputType::fp32);
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("P1: a chain ends at padding, at a token out of range and at a spoilt row", "[sampling][races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats first = {1, 0, 0};
  const Floats second = {0, 1, 0};
  const auto ending = [&](const Floats& draft, std::int32_t token, const Floats& target) {
    return Request{{first, draft}, {0, token}, {first, target, {0, 0, 1}}};
  };
  const std::vector<Request> requests = {
      ending(second, 1, second),     ending(second, -1, second),  ending(second, 3, second),
      ending(second, 0, second),  // rejected, and yet nothing is left over
      ending(first, 0, {NAN, 1, 0}), ending(first, 0, {0, 0, 0}), ending(first, 0, {0, 1, INFINITY})};
  for (const Launch& launch : launches_of(*testbed, "chain")) {
    const Chains got = run(*testbed, requests, launch);
    CHECK(got.tokens == Tokens{0, 1, 2, 0, 1, -1, 0, 1, -1, 0, 1, -1, 0, 1, -1, 0, 0, -1, 0, 2, -1});
    CHECK(got.valid == Flags{1, 1, 0, 1, 0, 0, 0});

    const Chains stale =
        run(*testbed, {{{first, first, first}, {0, -1, 0}, {first, first, first, first}}}, launch);
    CHECK(stale.accepted == Tokens{kEarlierCount + 1});
    const Chains bad_drafts =
        run(*testbed, {ending({-9, 1, 9}, 2, second), ending({NAN, 0, 0}, 0, {0.5, 0.5, 0})}, launch);
    CHECK(bad_drafts.tokens == Tokens{0, 1, -1, 0, 1, -1});
    CHECK(bad_drafts.valid == Flags{0, 0});
  }
}

TEST_CASE("P1: any drafts and rows give a right chain, or one that ends in -1 and is counted", "[sampling]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  std::mt19937 random(16);
  for (const size_t vocabulary : {5U, 1003U}) {
    INFO(vocabulary << " tokens");
    const Floats shape = random_row(vocabulary, 0.5, Scores::probabilities);
    const auto any_row = [&](size_t token) {
      constexpr std::array kOddValues = {NAN, INFINITY, -INFINITY, -0.25F, -0.0F, 3.0F};
      Floats row = shape;
      std::ranges::shuffle(row, random);
      if (random() % 30 == 0) std::ranges::fill(row, 0.0F);
      if (random() % 6 == 0) {
        const size_t place = random() % 2 == 0 ? token : random() % vocabulary;
        row[place] = kOddValues[random() % kOddValues.size()];
      }
      return row;
    };
    const std::array odd_tokens = {-1, INT32_MIN, static_cast<std::int32_t>(vocabulary), INT32_MAX};
    std::vector<Request> requests(300);
    for (Request& request : requests) {
      for (int position = 0; position < 3; ++position) {
        const size_t token = random() % vocabulary;
        request.tokens.push_back(random() % 8 == 0 ? odd_tokens[random() % 4]
                                                   : static_cast<std::int32_t>(token));
        request.drafts.push_back(any_row(token));
        request.targets.push_back(any_row(token));
      }
      request.targets.push_back(any_row(0));
    }
    const std::vector<Launch> launches = launches_of(*testbed, "chain");
    const std::uint64_t before = testbed->runtime.counters().invalid_data;
    const Chains got = run(*testbed, requests, launches.front(), InputType::fp32, false);
    std::uint64_t invalid = 0;
    for (size_t index = 0; index < requests.size(); ++index)
      invalid += check_request(requests[index], index, got) ? 0 : 1;
    for (const Launch& launch : launches)
      CHECK((run(*testbed, requests, launch, InputType::fp32, false) == got));
    CHECK(testbed->runtime.counters().invalid_data - before == invalid * (1 + launches.size()));
  }
  check_error(error_of([&] { testbed->runtime.check(); }), ErrorCode::invalid_data,
              {"draft token", "impossible probability", "no token to draw"});
}

TEST_CASE("P5: a chain is unbiased where its drafts were drawn with the same seed and offset",
          "[sampling][hardware]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr std::int64_t kRequests = 4096;
  const Floats draft = {0.5, 0.25, 0.25};
  const Floats target = {0, 0.5, 0.5};
  const Buffer indices(testbed->gpu, Tokens(kRequests, 0));
  const SampleArgs args{
      .seed = {kSeed}, .offset = {kOffset}, .indices = indices.data(), .index_count = kRequests};
  const Drawn drawn = Batch(*testbed, {{draft}}, Scores::probabilities).draw(args, testbed->gpu.launch());
  std::vector<Request> requests;
  for (const std::int32_t token : drawn.tokens) requests.push_back({{draft}, {token}, {target, target}});
  const Tokens pairs = run(*testbed, requests, testbed->gpu.launch()).tokens;
  Tokens firsts;
  for (size_t i = 0; i < pairs.size(); i += 2) firsts.push_back(pairs[i]);
  CHECK(surprise(firsts, filtered(target, false, {}, false)) < 4);
}

TEST_CASE("P5: a chain's first token follows the target, whatever the draft", "[sampling][large]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const Floats target = random_row(12, 1, Scores::probabilities);
  const Floats draft(target.rbegin(), target.rend());
  const auto surprise_if_drafted_from = [&](const Floats& real_draft) {
    const std::vector<double> real = filtered(real_draft, false, {}, false);
    std::vector<Request> requests;
    for (std::uint64_t i = 0; i < 1 << 17; ++i) {
      const size_t token = token_at(real, uniform(kernels::sampling::philox(1, {i, 0}).low));
      requests.push_back({{draft}, {static_cast<std::int32_t>(token)}, {target, target}});
    }
    const Tokens pairs = run(*testbed, requests, testbed->gpu.launch()).tokens;
    Tokens firsts;
    for (size_t i = 0; i < pairs.size(); i += 2) firsts.push_back(pairs[i]);
    return surprise(firsts, filtered(target, false, {}, false));
  };
  CHECK(std::abs(surprise_if_drafted_from(draft)) < 4);
  Floats sharper = draft;
  for (float& probability : sharper) probability = std::pow(probability, 1.1F);
  CHECK(surprise_if_drafted_from(sharper) > 4);
}

}  // namespace ingot::test::sampling
