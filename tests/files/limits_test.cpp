// The limits of docs/cli.md, and tables that are hard on the check for shadowed rules and gaps.
#include <fmt/core.h>

#include "runtime/base/input_limits.h"
#include "runtime/route/coverage.h"
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

// item(0), item(1) and so on, with commas between.
template <class Item>
std::string numbered(std::size_t count, Item item) {
  Strings items;
  while (items.size() < count) items.push_back(item(items.size()));
  return join(items);
}

Manifest manifest_with(const std::string& features, std::size_t programs = 1) {
  const std::string text = fmt::format(
      R"({{"schema": 1, "op": "toy", "features": {{{}}}, "programs": [{}]}})", features,
      numbered(programs, [](std::size_t index) {
        return fmt::format(R"({{"id": "p{}", "source": "k", "targets": {{"sm_90a": {{"threads": 32}}}}}})",
                           index);
      }));
  return Manifest::load({{"k", ""}, {"manifest", text}}, "manifest");
}

std::string rule_when(std::size_t index, const std::string& conditions) {
  return fmt::format(R"({{"id": "r{}", "when": {{{}}}, "use": ["p0"]}})", index, conditions);
}

Rules rules_for(const Manifest& manifest, const std::string& rules) {
  return read_rules(Json::parse(toy_table(rules), "table"), "table", manifest);
}

std::string dead_among(const Manifest& manifest, const std::string& rules) {
  return join(names_of(find_dead_rules(rules_for(manifest, rules), manifest),
                       [](const Problem& p) { return p.text(); }));
}

const std::string kThreeSizes =
    R"("x": {"type": "integer"}, "y": {"type": "integer"}, "z": {"type": "integer"})";

}  // namespace

TEST_CASE("a table or manifest may be as large as the limit, and no larger") {
  std::string text = "7" + std::string(kMaxDocumentBytes, ' ');
  check_error(error_of([&] { Json::parse(text, "f"); }), ErrorCode::invalid_file,
              {"f: it is larger than 16 MiB"});
  text.pop_back();
  CHECK(Json::parse(text, "f").number() == 7);
}

TEST_CASE("keys and nesting are limited") {
  const auto keyed = [](std::size_t bytes) {
    return Json::parse("{\"" + std::string(bytes, 'k') + "\": 1}", "f");
  };
  CHECK(keyed(kMaxKeyBytes).members().size() == 1);
  check_error(error_of([&] { keyed(kMaxKeyBytes + 1); }), ErrorCode::invalid_file,
              {"f:1: a key is longer than 128"});
  const auto nested = [](std::size_t depth) {
    return Json::parse(std::string(depth, '[') + std::string(depth, ']'), "f");
  };
  CHECK(nested(kMaxJsonDepth).is_array());
  check_error(error_of([&] { nested(kMaxJsonDepth + 1); }), ErrorCode::invalid_file, {"nest more than 32"});
}

TEST_CASE("a syntax error quotes only the end of a long text") {
  const Error error = error_of([] { Json::parse("\"" + std::string(100'000, 'a') + "z", "f"); });
  check_error(error, ErrorCode::invalid_file, {"missing closing quote", "...aaa", "az"});
  CHECK(std::string_view(error.what()).size() < 200);
}

TEST_CASE("a manifest's programs and choices are limited") {
  CHECK(manifest_with("", kMaxPrograms).programs.size() == kMaxPrograms);
  check_error(error_of([] { manifest_with("", kMaxPrograms + 1); }), ErrorCode::invalid_file,
              {"1001 programs, and the limit is 1000"});
  const auto with_choices = [](std::size_t count) {
    const std::string values =
        numbered(count, [](std::size_t index) { return fmt::format("\"{}\"", index); });
    return manifest_with(R"("c": {"type": "choice", "values": [)" + values + "]}");
  };
  CHECK(with_choices(kMaxChoices).features.find("c")->choices.size() == kMaxChoices);
  check_error(error_of([&] { with_choices(kMaxChoices + 1); }), ErrorCode::invalid_file,
              {"257 values, and the limit is 256"});
}

TEST_CASE("a table with as many rules as the limit is checked to the end, and a longer one is refused") {
  const Manifest manifest = manifest_with(kThreeSizes);
  const auto cell = [](std::size_t index) {
    const auto band = [](const char* name, std::size_t at) {
      return fmt::format(R"("{}": {{"min": {}, "max": {}}})", name, 8 * at, 8 * at + 7);
    };
    return rule_when(index,
                     join({band("x", index / 169), band("y", index / 13 % 13), band("z", index % 13)}));
  };
  const Rules rules = rules_for(manifest, numbered(kMaxRules, cell));
  const std::optional<FeatureValues> gap = find_gap(rules, manifest);
  REQUIRE(gap);
  CHECK(contains(manifest.features.describe(*gap), "x=0 y=0 z=104"));

  const std::string hidden = rule_when(9999, R"("x": {"max": 0}, "y": {"max": 0}, "z": {"max": 8})");
  CHECK(dead_among(manifest, numbered(kMaxRules - 1, cell) + "," + hidden) ==
        "table:2: rule 'r9999': it is shadowed: every call that it could take goes first to 'r0' or 'r1'");
  check_error(error_of([&] { rules_for(manifest, numbered(kMaxRules + 1, cell)); }), ErrorCode::invalid_file,
              {"table:1: 'rules' has 2001 rules, and the limit is 2000"});
}

TEST_CASE("a domain may be wider than 64-bit integers") {
  const Manifest manifest = manifest_with(R"("x": {"type": "integer", "min": -1e300, "max": 1e300})");
  const std::string thirds = rule_when(0, R"("x": {"min": 1, "multiple_of": 3})") + ",";
  CHECK(dead_among(manifest, thirds + rule_when(1, R"("x": {"min": 3, "multiple_of": 2})")).empty());
  CHECK(contains(
      dead_among(manifest, thirds + rule_when(1, R"("x": {"min": 1, "max": 1e15, "multiple_of": 6})")),
      "rule 'r1': it is shadowed"));
}

TEST_CASE("the checks give up on exponentially many kinds of call, and say so") {
  const Manifest manifest = manifest_with(kThreeSizes, 2);
  // Forty moduli have 2^40 patterns of divisibility, of which hundreds of millions occur.
  constexpr std::array kPrimes = {2,   3,   5,   7,   11,  13,  17,  19,  23,  29,  31,  37,  41,  43,
                                  47,  53,  59,  61,  67,  71,  73,  79,  83,  89,  97,  101, 103, 107,
                                  109, 113, 127, 131, 137, 139, 149, 151, 157, 163, 167, 173};
  const std::string multiples = numbered(kPrimes.size(), [&](std::size_t index) {
    return rule_when(index, fmt::format(R"("x": {{"multiple_of": {}}})", kPrimes.at(index)));
  });
  const std::string rest = R"(, {"id": "rest", "use": ["p1"]})";
  const Rules rules = rules_for(manifest, multiples + rest);

  SECTION("for shadowed rules") {
    check_error(error_of([&] { find_dead_rules(rules, manifest); }), ErrorCode::invalid_file,
                {"the check for shadowed rules gave up here", "another file"});
  }
  SECTION("for gaps, unless the last rule takes every call") {
    CHECK_FALSE(find_gap(rules, manifest));
    check_error(error_of([&] {
                  find_gap({rules.begin(), rules.end() - 1}, manifest);
                }),
                ErrorCode::invalid_file, {"table: the check for gaps gave up"});
  }
  SECTION("for prewarming, which then builds every program of the table") {
    const Environment environment{Architecture::sm_90, targets_of(Architecture::sm_90)};
    CHECK(programs_between(rules, manifest, environment, unknown_features(), unknown_features()).size() == 2);
  }
}

}  // namespace ingot::test
