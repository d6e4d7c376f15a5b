// Checks the analysis of random tables against routing every call of a small operator.
#include "runtime/route/coverage.h"

#include <random>

#include "tests/support/catch.h"

namespace ingot::test {
namespace {

constexpr std::size_t kX = Features::kFirstOfCall;
constexpr std::size_t kY = kX + 1;
constexpr int kLargest = 40;

const SourceTree kSources = {{"k.cuh", ""}, {"manifest.json", R"({"schema": 1, "op": "grid",
  "features": {"x": {"type": "integer", "max": 40}, "y": {"type": "integer", "min": 4, "max": 40, "multiple_of": 4}},
  "programs": [
    {"id": "free", "source": "k.cuh", "targets": {"sm_90a": {"threads": 32}}},
    {"id": "even", "source": "k.cuh", "limits": {"x": {"multiple_of": 2}}, "targets": {"sm_90a": {"threads": 32}}},
    {"id": "low", "source": "k.cuh", "limits": {"y": {"max": 20}}, "targets": {"sm_90a": {"threads": 32}}}]})"}};

Rules random_rules(const Manifest& manifest, std::mt19937& random) {
  const auto below = [&](unsigned limit) { return static_cast<double>(random() % limit); };
  Rules rules(1 + random() % 7);
  for (Rule& rule : rules) {
    rule.id = std::to_string(&rule - rules.data());
    for (const std::size_t feature : {kX, kY}) {
      Condition condition{feature};
      if (below(3) == 0) condition.min = below(kLargest);
      if (below(3) == 0) condition.max = below(kLargest);
      if (below(4) == 0) condition.multiple_of = 2 + below(7);
      if (below(8) == 0) condition.in = {below(kLargest), below(kLargest)};
      rule.conditions.push_back(condition);
    }
    rule.use = {&manifest.programs[random() % 3]};
    if (below(3) == 0) rule.use.push_back(&manifest.programs[random() % 3]);
  }
  return rules;
}

}  // namespace

TEST_CASE("R1, S2: dead rules, gaps and reachable programs agree with exhaustive routing") {
  const Manifest manifest = Manifest::load(kSources, "manifest.json");
  const Environment environment{Architecture::sm_90, targets_of(Architecture::sm_90), 132, 13'000};
  std::mt19937 random(7);
  int with_gaps = 0;
  int with_dead_rules = 0;
  constexpr int kTables = 600;
  for (int table = 0; table < kTables; ++table) {
    INFO("table " << table);
    const Rules rules = random_rules(manifest, random);
    FeatureValues low = unknown_features();
    environment.describe_in(low);
    FeatureValues high = low;
    low[kX] = static_cast<double>(random() % 20);
    high[kX] = low[kX] + static_cast<double>(random() % 20);

    std::set<const Rule*> reached;
    std::set<const Program*> in_range;
    FeatureValues call = low;
    for (int x = 0; x <= kLargest; ++x) {
      for (int y = 4; y <= kLargest; y += 4) {
        call[kX] = x;
        call[kY] = y;
        const Route chosen = route(rules, manifest.features, environment, call);
        reached.insert(chosen.rule);
        if (chosen.program != nullptr && x >= low[kX] && x <= high[kX]) in_range.insert(chosen.program);
      }
    }
    Strings dead;
    for (const Rule& rule : rules) {
      if (!reached.contains(&rule)) dead.push_back(rule.id);
    }

    REQUIRE(names_of(find_dead_rules(rules, manifest), [](const Problem& problem) { return problem.rule; }) ==
            dead);
    const std::optional<FeatureValues> gap = find_gap(rules, manifest);
    REQUIRE(gap.has_value() == reached.contains(nullptr));
    if (gap) REQUIRE(route(rules, manifest.features, environment, *gap).program == nullptr);
    REQUIRE(programs_between(rules, manifest, environment, low, high) == in_range);
    with_gaps += gap ? 1 : 0;
    with_dead_rules += dead.empty() ? 0 : 1;
  }
  // The tables must be of both kinds for the agreement to mean anything.
  CHECK((with_gaps > 50 && with_gaps < kTables - 50));
  CHECK((with_dead_rules > 50 && with_dead_rules < kTables - 50));
}

}  // namespace ingot::test
