// The router against its rules, and the layer with a router against the layer that is given its choices.
#include <algorithm>
#include <numeric>
#include <random>

#include "ingot/moe.h"
#include "tests/gpu/testbed.h"
#include "tools/bench/moe_layer/problem.h"

namespace ingot::test::moe_router {
namespace {

using bench::Buffer;
using bench::encode;
using bench::Floats;
using bench::to_size;
using Ints = std::vector<std::int32_t>;
using Doubles = std::vector<double>;

constexpr std::string_view kComplaint = "router logits";

// The rules of ingot/moe.h for one token, in double precision.
class Reference {
 public:
  Reference(std::span<const float> logits, const Floats& bias, const MoeRouter& router, std::size_t top_k) {
    const double top = std::ranges::max(logits);
    double total = 0;
    for (const double logit : logits) total += std::exp(logit - top);
    Doubles scores;
    Doubles keys;
    for (const double logit : logits) {
      scores.push_back(router.scoring == Scoring::softmax   ? std::exp(logit - top) / total
                       : router.scoring == Scoring::sigmoid ? 1 / (1 + std::exp(-logit))
                                                            : std::sqrt(std::log1p(std::exp(logit))));
      keys.push_back(bias.empty() ? logit : scores.back() + bias[keys.size()]);
    }
    Ints open = all_of(keys.size());
    if (router.groups > 1) {
      const std::size_t size = keys.size() / to_size(router.groups);
      Doubles of_groups;
      for (std::size_t first = 0; first < keys.size(); first += size) {
        Doubles own(&keys[first], &keys[first] + size);
        std::ranges::sort(own, std::greater());
        of_groups.push_back(bias.empty() ? own[0] : own[0] + own[1]);
      }
      const Ints kept = best(all_of(of_groups.size()), of_groups, to_size(router.top_groups));
      std::erase_if(open, [&](int id) { return std::ranges::count(kept, to_size(id) / size) == 0; });
    }
    ids = best(open, keys, top_k);
    double sum = 0;
    for (const int id : ids) sum += scores[to_size(id)];
    for (const int id : ids)
      weights.push_back(scores[to_size(id)] / (router.renormalize ? sum + 1e-20 : 1) * router.scaling_factor);
    close = close && !bias.empty();
  }

  Ints ids;
  Doubles weights;
  bool close = false;  // two sums differ by so little that FP32 may order them either way

 private:
  static Ints all_of(std::size_t count) {
    Ints indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }

  Ints best(Ints among, const Doubles& keys, std::size_t count) {
    const auto key = [&](int index) { return keys[to_size(index)]; };
    std::ranges::stable_sort(among, std::greater(), key);
    for (std::size_t i = 1; i < std::min(count + 1, among.size()); ++i) {
      const double gap = key(among[i - 1]) - key(among[i]);
      close = close || (gap != 0 && gap < 1e-6 * std::abs(key(among[i])));
    }
    among.resize(count);
    return among;
  }
};

// A router's operands. Every third expert ties with the one before it, and some are masked with -inf.
struct Problem {
  Problem(const bench::Gpu& gpu, const MoeRouteArgs& sizes, bool biased)
      : args(sizes),
        experts(to_size(sizes.experts)),
        stride(experts + 3),
        logits(to_size(sizes.tokens) * stride, NAN),
        device_logits(gpu, logits.size() * 4),
        device_bias(gpu, experts * 4),
        ids(gpu, to_size(sizes.tokens * sizes.top_k + 1) * 8),
        weights(gpu, to_size(sizes.tokens * sizes.top_k + 1) * 4) {
    std::mt19937 random(static_cast<unsigned>(experts));
    std::normal_distribution<double> normal;
    for (std::size_t e = 0; e < experts && biased; ++e)
      bias.push_back(e % 3 == 2 ? bias.back()
                                : bench::nearest(args.router.score_bias_type, normal(random) / 8));
    for (std::size_t token = 0; token < to_size(args.tokens); ++token) {
      float* const row = &logits[token * stride];
      for (std::size_t e = 0; e < experts; ++e) {
        const double value =
            e != 0 && random() % 16 == 0 ? -HUGE_VAL : normal(random) * (token % 4 == 3 && !biased ? 12 : 2);
        row[e] = e % 3 == 2 ? row[e - 1] : bench::nearest(args.router.logit_type, value);
      }
    }
    args.router.logits = device_logits.data();
    args.router.logit_row_stride = static_cast<std::int64_t>(stride);
    args.router.score_bias = biased ? device_bias.data() : nullptr;
    args.topk_ids = ids.data();
    args.topk_weights = weights.data<float>();
  }

  void route(Testbed& testbed, int max_sms = 0) const {
    device_logits.upload(encode(args.router.logit_type, logits));
    if (!bias.empty()) device_bias.upload(encode(args.router.score_bias_type, bias));
    ids.fill(0xFF);
    weights.fill(0xFF);
    Launch launch = testbed.gpu.launch();
    launch.max_sms = max_sms;
    moe_route(testbed.runtime, args, launch);
  }

  // All tokens but the `invalid` ones follow the rules.
  void check(const std::vector<std::size_t>& invalid = {}) const {
    const std::size_t top_k = to_size(args.top_k);
    const std::size_t slots = to_size(args.tokens) * top_k;
    Ints found = ids.download<std::int32_t>();
    if (args.id_type == ExpertIdType::int64)
      std::ranges::transform(ids.download<std::int64_t>(), found.begin(), [](std::int64_t id) {
        return static_cast<std::int32_t>(std::clamp<std::int64_t>(id, -1, INT32_MAX));
      });
    const Floats found_weights = weights.download<float>();
    CHECK((found[slots] == -1 && std::bit_cast<std::int32_t>(found_weights[slots]) == -1));
    std::size_t undecided = 0;
    for (std::size_t token = 0; token < to_size(args.tokens); ++token) {
      INFO("token " << token);
      const Ints own(&found[token * top_k], &found[(token + 1) * top_k]);
      const float* const own_weights = &found_weights[token * top_k];
      if (std::ranges::count(invalid, token) != 0) {
        for (std::size_t j = 0; j < top_k; ++j) CHECK((to_size(own[j]) == j && std::isnan(own_weights[j])));
        continue;
      }
      const Reference wanted({&logits[token * stride], experts}, bias, args.router, top_k);
      undecided += wanted.close ? 1 : 0;
      if (wanted.close) continue;
      CHECK(own == wanted.ids);
      // A logit less the greatest is rounded, by up to 2^-18 for a difference of 100.
      for (std::size_t j = 0; j < top_k; ++j)
        CHECK(std::abs(own_weights[j] - wanted.weights[j]) <= 1e-5 * wanted.weights[j] + 1e-37);
    }
    CHECK(undecided <= to_size(args.tokens) / 8);
  }

  MoeRouteArgs args;
  std::size_t experts;
  std::size_t stride;
  Floats logits;
  Floats bias;
  Buffer device_logits;
  Buffer device_bias;
  Buffer ids;
  Buffer weights;
};

TEST_CASE("the router follows its rules, ties included, with each scoring", "[proof]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  const std::vector<MoeRouteArgs> sizes = {
      {1, 1, 1},
      {9, 7, 7, {.score_bias_type = InputType::fp32, .renormalize = true}},
      {17, 128, 8, {.logit_type = InputType::fp16, .score_bias_type = InputType::bf16}},
      {17,
       256,
       8,
       {.logit_type = InputType::fp32,
        .score_bias_type = InputType::fp32,
        .groups = 8,
        .top_groups = 4,
        .renormalize = true,
        .scaling_factor = 2.5F}},
      {17,
       160,
       6,
       {.logit_type = InputType::fp32,
        .score_bias_type = InputType::fp16,
        .groups = 32,
        .top_groups = 2,
        .scaling_factor = 16}},
      {9, 385, 10, {.logit_type = InputType::bf16, .groups = 5, .top_groups = 5}},
      {9,
       1024,
       32,
       {.logit_type = InputType::fp32, .renormalize = true},
       nullptr,
       nullptr,
       ExpertIdType::int64}};
  for (MoeRouteArgs args : sizes) {
    for (const Scoring scoring : {Scoring::softmax, Scoring::sigmoid, Scoring::sqrt_softplus}) {
      for (const bool biased : {false, true}) {
        INFO(args.experts << " experts, scoring " << static_cast<int>(scoring) << ", bias " << biased);
        args.router.scoring = scoring;
        const Problem problem(testbed->gpu, args, biased);
        problem.route(*testbed);
        problem.check();
      }
    }
  }
  CHECK(complaint_of(engine_of(testbed->runtime)).empty());
  testbed->vouch_for_loaded_programs();
}

TEST_CASE("logits that give no order spoil just their token, and a bad bias all", "[races]") {
  const auto testbed = Testbed::open();
  if (!testbed) return;
  Problem problem(testbed->gpu, {60, 300, 4, {.scoring = Scoring::sigmoid, .groups = 3, .top_groups = 2}},
                  true);
  problem.logits[2 * problem.stride + 299] = NAN;
  problem.logits[30 * problem.stride + 17] = INFINITY;
  std::fill_n(&problem.logits[59 * problem.stride], problem.experts, -INFINITY);
  problem.route(*testbed, 1);
  problem.check({2, 30, 59});
  CHECK(contains(complaint_of(engine_of(testbed->runtime)), "(count: 3)"));

  problem.args.tokens = 2;
  problem.bias[260] = NAN;
  problem.route(*testbed);
  problem.check({0, 1});
  CHECK(contains(complaint_of(engine_of(testbed->runtime)), kComplaint));
}

TEST_CASE("a layer with a router gives the bits of one that is given the router's choices", "[proof]") {
  using namespace bench::moe;
  const auto testbed = Testbed::open();
  if (!testbed) return;
  constexpr std::size_t kHidden = 256;
  LayerProblem layer(testbed->gpu,
                     {.tokens = 40, .hidden = kHidden, .intermediate = 128, .experts = 6, .top_k = 3},
                     std::make_shared<Experts>(6, kHidden, 128));
  const Buffer map(testbed->gpu, Ints{0, -1, 1, 2, -1, -1, 3, -1, 4, -1, -1, 5});
  for (const auto& [tokens, mapped, program] : {std::tuple{1, false, ""},
                                                {32, true, "routed_gathered_fp8"},
                                                {11, false, "routed_fp8"},
                                                {40, true, ""}}) {
    INFO(tokens << " tokens, map " << mapped << ", " << program);
    const MoeRouter router{.scoring = Scoring::sigmoid, .groups = 3, .top_groups = 2, .renormalize = true};
    Problem problem(testbed->gpu, {tokens, mapped ? 12 : 6, 3, router}, mapped);
    if (tokens > 1) problem.logits[9 * problem.stride] = NAN;
    problem.route(*testbed);
    layer.load(Batch(to_size(tokens), kHidden, 6, 3));
    MoeLayerArgs args = layer.args;
    args.topk_ids = problem.args.topk_ids;
    args.topk_weights = problem.args.topk_weights;
    args.expert_map = mapped ? map.data<std::int32_t>() : nullptr;
    args.global_experts = mapped ? 12 : 0;
    Launch launch = testbed->gpu.launch();
    moe_layer(testbed->runtime, args, launch);
    const auto wanted = layer.out.download<std::uint16_t>();
    CHECK(std::isfinite(bench::from_bf16(wanted[0])));
    CHECK(std::isnan(bench::from_bf16(wanted[9 * kHidden])));
    const std::string complaint = complaint_of(engine_of(testbed->runtime));
    CHECK(contains(complaint, kComplaint) == (tokens > 1));

    layer.poison();
    args.topk_ids = args.topk_weights = nullptr;
    args.router = problem.args.router;
    launch.program = program;
    moe_layer(testbed->runtime, args, launch);
    CHECK((layer.out.download<std::uint16_t>() == wanted));
    CHECK(layer.kept_within_workspace());
    CHECK(complaint_of(engine_of(testbed->runtime)) == complaint);
  }
  testbed->vouch_for_loaded_programs();
}

}  // namespace
}  // namespace ingot::test::moe_router
