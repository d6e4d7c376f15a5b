// Seeded random tables, as text, against a plain model of docs/routes.md on every call of a small operator.
#include <fmt/core.h>

#include <functional>
#include <random>

#include "runtime/route/coverage.h"
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

const SourceTree kSmallOperator = {{"k", ""}, {"manifest", R"({"schema": 1, "op": "toy",
  "features": {"size": {"type": "integer", "min": -4, "max": 9}, "share": {"type": "real", "max": 2},
               "mode": {"type": "choice", "values": ["m0", "m1", "m2"]}},
  "programs": [
    {"id": "p0", "source": "k", "limits": {"size": {"max": 7}}, "targets": {"sm_90a": {"threads": 32}, "sm_100f": {"threads": 32}}},
    {"id": "p1", "source": "k", "limits": {"size": {"multiple_of": 2}}, "targets": {"sm_100f": {"threads": 32}}},
    {"id": "p2", "source": "k", "limits": {"mode": {"in": ["m0", "m2"]}}, "targets": {"sm_90a": {"threads": 32}}}]})"}};

struct ModelCall {
  Architecture device;
  int sms;
  int size;
  double share;
  int mode;

  [[nodiscard]] bool runs_on(int program) const {
    const bool hopper = device == Architecture::sm_90;
    return program == 0 ? size <= 7 : program == 1 ? !hopper && size % 2 == 0 : hopper && mode != 1;
  }
};

// Tables bound the SM count at 100 and the share at whole numbers, so these are all the calls that differ.
std::vector<ModelCall> every_model_call() {
  std::vector<ModelCall> calls;
  for (const Architecture device : kArchitectures)
    for (const int sms : {100, 101})
      for (int size = -4; size <= 9; ++size)
        for (const double share : {0.0, 0.5, 1.0, 1.5, 2.0})
          for (const int mode : {0, 1, 2}) calls.push_back({device, sms, size, share, mode});
  return calls;
}

struct ModelRule {
  std::string id;
  std::string text;
  std::vector<std::function<bool(const ModelCall&)>> tests;
  std::vector<int> use;
};

ModelRule random_model_rule(std::string id, std::mt19937& random) {
  const auto below = [&](unsigned limit) { return static_cast<int>(random() % limit); };
  ModelRule rule{std::move(id), {}, {}, {below(3)}};
  if (below(2) == 0) rule.use.push_back((rule.use.front() + 1 + below(2)) % 3);
  Strings env;
  Strings when;
  Strings on_size;
  const auto sometimes = [&](Strings& texts, std::string text, auto test) {
    if (below(4) != 0) return;
    texts.push_back(std::move(text));
    rule.tests.emplace_back(test);
  };
  const Architecture device = kArchitectures.at(random() % 4);
  const int low = below(14) - 5;
  const int high = low + below(9);
  const int step = 2 + below(5);
  const int listed = below(14) - 4;
  const int share = below(3);
  const int mode = below(3);
  sometimes(env, fmt::format(R"("device": ["{}"])", name_of(device)),
            [=](const ModelCall& c) { return c.device == device; });
  sometimes(env, R"("sm_count": {"max": 100})", [](const ModelCall& c) { return c.sms <= 100; });
  sometimes(on_size, fmt::format(R"("min": {})", low), [=](const ModelCall& c) { return c.size >= low; });
  sometimes(on_size, fmt::format(R"("max": {})", high), [=](const ModelCall& c) { return c.size <= high; });
  sometimes(on_size, fmt::format(R"("multiple_of": {})", step),
            [=](const ModelCall& c) { return c.size % step == 0; });
  sometimes(on_size, fmt::format(R"("in": [{}, {}])", listed, low),
            [=](const ModelCall& c) { return c.size == listed || c.size == low; });
  if (!on_size.empty()) when.push_back("\"size\": {" + join(on_size) + "}");
  const bool at_most = below(2) == 0;
  sometimes(when, fmt::format(R"("share": {{"{}": {}}})", at_most ? "max" : "min", share),
            [=](const ModelCall& c) { return at_most ? c.share <= share : c.share >= share; });
  sometimes(when, fmt::format(R"("mode": {{"in": ["m{}"]}})", mode),
            [=](const ModelCall& c) { return c.mode == mode; });
  rule.text = fmt::format(
      R"({{"id": "{}", "env": {{{}}}, "when": {{{}}}, "use": [{}]}})", rule.id, join(env), join(when),
      join(names_of(rule.use, [](int program) { return fmt::format("\"p{}\"", program); })));
  return rule;
}

// The rule's ID and the program's number; no ID if there is no route.
std::pair<std::string, int> model_choice(const std::vector<ModelRule>& rules, const ModelCall& call) {
  for (const ModelRule& rule : rules) {
    if (!std::all_of(rule.tests.begin(), rule.tests.end(), [&](const auto& test) { return test(call); }))
      continue;
    for (const int program : rule.use) {
      if (call.runs_on(program)) return {rule.id, program};
    }
  }
  return {};
}

struct RandomTable {
  static constexpr unsigned kSeeds = 100;

  RandomTable(const Manifest& manifest, unsigned seed) {
    std::mt19937 random(seed);
    for (auto left = 1 + random() % 24; left > 0; --left)
      model.push_back(random_model_rule(fmt::format("r{}", left), random));
    text = toy_table(join(names_of(model, [](const ModelRule& rule) { return rule.text; }), ",\n"));
    rules = read_rules(Json::parse(text, "table"), "table", manifest);
    // As if two files had been merged.
    for (std::size_t index = random() % rules.size(); index < rules.size(); ++index)
      rules[index].file = "later";
  }

  std::vector<ModelRule> model;
  std::string text;
  Rules rules;
};

}  // namespace

TEST_CASE("random tables route every call as the manual says") {
  const Manifest manifest = Manifest::load(kSmallOperator, "manifest");
  const std::vector<ModelCall> calls = every_model_call();
  std::set<int> programs_seen;
  for (unsigned seed = 0; seed < RandomTable::kSeeds; ++seed) {
    const RandomTable table(manifest, seed);
    const auto misrouted = [&](const ModelCall& call) {
      const Environment environment{call.device, targets_of(call.device), static_cast<double>(call.sms)};
      FeatureValues values = {
          0, 0, 0, static_cast<double>(call.size), call.share, static_cast<double>(call.mode)};
      environment.describe_in(values);
      const Route chosen = route(table.rules, manifest.features, environment, values);
      const std::pair<std::string, int> expected = model_choice(table.model, call);
      if (chosen.rule == nullptr) return !expected.first.empty();
      programs_seen.insert(expected.second);
      return std::pair(chosen.rule->id, static_cast<int>(chosen.program->index)) != expected;
    };
    INFO("seed " << seed << ": " << table.text);
    REQUIRE(std::count_if(calls.begin(), calls.end(), misrouted) == 0);
  }
  CHECK(programs_seen.size() == 3);
}

TEST_CASE("the checks of random tables find just what trying every call finds") {
  const Manifest manifest = Manifest::load(kSmallOperator, "manifest");
  const std::vector<ModelCall> calls = every_model_call();
  std::set<std::pair<bool, bool>> kinds_seen;
  for (unsigned seed = 0; seed < RandomTable::kSeeds; ++seed) {
    const RandomTable table(manifest, seed);
    INFO("seed " << seed << ": " << table.text);
    std::set<std::string> winners;
    bool avoidable_gap = false;
    for (const ModelCall& call : calls) {
      const std::string id = model_choice(table.model, call).first;
      winners.insert(id);
      avoidable_gap =
          avoidable_gap || (id.empty() && (call.runs_on(0) || call.runs_on(1) || call.runs_on(2)));
    }
    Strings losers = names_of(table.model, [](const ModelRule& rule) { return rule.id; });
    std::erase_if(losers, [&](const std::string& id) { return winners.contains(id); });

    REQUIRE(names_of(find_dead_rules(table.rules, manifest), [](const Problem& p) { return p.rule; }) ==
            losers);
    REQUIRE(find_unrouted(table.rules, manifest).has_value() == avoidable_gap);
    kinds_seen.emplace(losers.empty(), avoidable_gap);
  }
  CHECK(kinds_seen.size() >= 3);
}

}  // namespace ingot::test
