#include "runtime/inspect/table_check.h"
#include "tests/support/catch.h"
#include "tests/support/toy.h"

namespace ingot::test {
namespace {

struct TableFixture : ToyFixture {
  Environment environment{Architecture::sm_90, targets_of(Architecture::sm_90), 132, 13'000};

  // "rule:program"
  [[nodiscard]] std::string choice(FeatureValues values, std::vector<PassedOver>* trace = nullptr) {
    engine = start();
    const Operator& op = engine->registry().named("toy");
    op.check_and_complete(values);
    environment.describe_in(values);
    const Route chosen = route(op.rules, op.manifest.features, environment, values, trace);
    return chosen.rule->id + ":" + chosen.program->id;
  }

  [[nodiscard]] Error load_error() const {
    return error_of([&] { (void)start(); });
  }

  // What the search finds in tables that load.
  [[nodiscard]] Error search_error() const { return FileError(TableCheck(start()->registry()).errors); }

  std::unique_ptr<Engine> engine;
};

}  // namespace

TEST_CASE_METHOD(TableFixture, "the first rule whose conditions all hold wins, and bounds are inclusive") {
  override_with(
      R"({"id": "small", "when": {"rows": {"min": 2, "max": 10}, "width": {"multiple_of": 64}}, "use": ["narrow"]},
                   {"id": "listed", "when": {"rows": {"in": [5, 11]}}, "use": ["family"]})");
  CHECK(choice(toy_call(1)) == "default:anywhere");
  CHECK(choice(toy_call(2)) == "small:narrow");
  CHECK(choice(toy_call(5)) == "small:narrow");
  CHECK(choice(toy_call(10)) == "small:narrow");
  CHECK(choice(toy_call(11)) == "listed:family");
  CHECK(choice(toy_call(5, 72)) == "listed:family");
}

TEST_CASE_METHOD(TableFixture, "a real feature is not rounded") {
  override_with(R"({"id": "sparse", "when": {"density": {"max": 10}}, "use": ["family"]})");
  CHECK(choice(toy_call(640)) == "sparse:family");
  CHECK(choice(toy_call(672)) == "default:anywhere");
}

TEST_CASE_METHOD(TableFixture, "R2: use falls through, then matching goes on, and the reasons are kept") {
  override_with(R"({"id": "fast", "when": {"mode": {"in": ["fast"]}}, "use": ["family"]},
                   {"id": "picky", "use": ["rubin", "narrow"]})");
  CHECK(choice(toy_call(1, 256)) == "picky:narrow");
  std::vector<PassedOver> trace;
  CHECK(choice(toy_call(1, 264), &trace) == "default:anywhere");
  CHECK(names_of(trace, [](const PassedOver& step) { return step.reason; }) ==
        Strings{"needs mode in [fast], but it is exact", "has no code for sm_90a",
                "needs width <= 256, but it is 264"});
}

TEST_CASE_METHOD(TableFixture, "env tests the device, its SM count and the driver's version") {
  override_with(R"({"id": "blackwell", "env": {"device": ["sm_100", "sm_103"]}, "use": ["family"]},
                   {"id": "cut_down", "env": {"sm_count": {"max": 114}}, "use": ["narrow"]},
                   {"id": "new_driver", "env": {"cuda": {"min": "13.2"}}, "use": ["greedy"]})");
  CHECK(choice(toy_call(1)) == "default:anywhere");
  environment.cuda_version = Version{13, 10}.number();
  CHECK(choice(toy_call(1)) == "new_driver:greedy");
  environment.sm_count = 114;
  CHECK(choice(toy_call(1)) == "cut_down:narrow");
  environment = {Architecture::sm_90, targets_of(Architecture::sm_90)};
  CHECK(choice(toy_call(1)) == "default:anywhere");
  environment = {Architecture::sm_103, targets_of(Architecture::sm_103)};
  CHECK(choice(toy_call(1)) == "blackwell:family");
}

TEST_CASE_METHOD(TableFixture, "R3: a smaller or unknown GPU gets a route that fits, marked untuned") {
  override_with(
      R"({"id": "tuned", "use": ["greedy", "family"], "evidence": {"kind": "measured", "gpu": "Big", "sm_count": 132}})");
  const auto kind = [&] { return evidence_kind(engine->registry().named("toy").rules.front(), environment); };
  environment.gpu_name = "Big";
  CHECK(choice(toy_call(1)) == "tuned:greedy");
  CHECK(kind() == "measured");
  SECTION("another name") { environment.gpu_name = "Unheard of"; }
  SECTION("fewer SMs") { environment.sm_count = 60; }
  SECTION("less shared memory") {
    environment.shared_bytes = 100'000;
    CHECK(choice(toy_call(1)) == "tuned:family");
  }
  CHECK(kind() == "untuned");
}

TEST_CASE_METHOD(TableFixture,
                 "R7: users' tables go first, in their order, and may hide later files' rules") {
  override_with(R"({"id": "first", "when": {"rows": {"max": 5}}, "use": ["narrow"]})");
  override_with(R"({"id": "second", "use": ["family"]})");
  CHECK(choice(toy_call(5)) == "first:narrow");
  CHECK(choice(toy_call(6)) == "second:family");
  options.route_files.push_back(options.route_files.back());
  CHECK(TableCheck(start()->registry()).errors.empty());
}

TEST_CASE_METHOD(TableFixture, "R1: a faulty rule fails at load with its file, line, ID and cause") {
  const auto [body, cause] = GENERATE(table<std::string, std::string>({
      {R"("wen": {}, "use": ["family"])", "unknown key 'wen' (did you mean 'when'?)"},
      {R"("use": ["familly"])", "unknown program 'familly' (did you mean 'family'?)"},
      {R"("use": [])", "names no program"},
      {R"("use": ["family", "family"])", "names 'family' twice"},
      {R"("use": "family")", "'use' must be an array, not a string"},
      {R"("when": {})", "'use' is missing"},
      {R"("when": {"depth": {"max": 1}}, "use": ["family"])", "unknown key 'depth'"},
      {R"("when": {"sm_count": {"max": 1}}, "use": ["family"])", "unknown key 'sm_count'"},
      {R"("when": {"rows": {"below": 1}}, "use": ["family"])", "unknown key 'below'"},
      {R"("when": {"rows": 4}, "use": ["family"])", "'rows' must be an object, not a number"},
      {R"("when": {"rows": {}}, "use": ["family"])", "condition on 'rows' is empty"},
      {R"("when": {"rows": {"min": 9, "max": 3}}, "use": ["family"])", "min above its max"},
      {R"("when": {"rows": {"max": 1.5}}, "use": ["family"])", "must be a whole number"},
      {R"("when": {"rows": {"multiple_of": 0}}, "use": ["family"])", "from 1 to"},
      {R"("when": {"rows": {"in": []}}, "use": ["family"])", "is empty"},
      {R"("when": {"mode": {"in": ["quick"]}}, "use": ["family"])", "unknown value 'quick'"},
      {R"("when": {"mode": {"max": 1}}, "use": ["family"])", "'max' does not apply to 'mode'"},
      {R"("env": {"device": ["sm_80"]}, "use": ["family"])", "unknown value 'sm_80'"},
      {R"("env": {"cuda": {"min": 13.1}}, "use": ["family"])", "must be a string"},
      {R"("use": ["family"], "evidence": {"kind": "guessed"})", "unknown kind of evidence 'guessed'"},
  }));
  override_with("\n{\"id\": \"mine\", " + body + "}");
  check_error(load_error(), ErrorCode::invalid_file, {"user0.json:3: rule 'mine': ", cause});
}

TEST_CASE_METHOD(TableFixture, "R1: a rule that can never be chosen loads, and the check finds it") {
  const std::string body = GENERATE(R"("when": {"width": {"min": 9, "max": 15}}, "use": ["family"])",
                                    R"("when": {"width": {"min": 264}}, "use": ["narrow"])",
                                    R"("env": {"device": ["sm_100"]}, "use": ["narrow"])");
  override_with("\n{\"id\": \"mine\", " + body + "}");
  check_error(search_error(), ErrorCode::invalid_file,
              {"user0.json:3: rule 'mine': ", "can never be chosen"});
}

TEST_CASE_METHOD(TableFixture, "R1: every problem of every table is reported at once") {
  override_with(
      R"({"id": "a", "use": ["x"]}, {"use": ["family"]}, {"id": "b", "use": ["family"]}, {"id": "b", "use": ["narrow"]})");
  options.route_files.push_back(scratch.write("other.json", R"({"schema": 1, "op": "troy", "rules": []})"));
  options.route_files.push_back(
      scratch.write("future.json", R"({"schema": 2, "op": "toy", "rules": [], "new": 1})"));
  options.route_files.push_back(scratch / "absent.json");
  check_error(load_error(), ErrorCode::invalid_file,
              {"rule 'a': unknown program", "rule '#2': 'id' is missing",
               "rule 'b': an earlier rule has the same id", "other.json:1: unknown operator 'troy'",
               "future.json:1: schema 2 needs a newer Ingot", "absent.json: No such file"});
}

TEST_CASE_METHOD(TableFixture, "R1: a rule that earlier ones shadow only together is found") {
  override_with(R"({"id": "low", "when": {"rows": {"max": 10}}, "use": ["family"]},
                   {"id": "high", "when": {"rows": {"min": 11}}, "use": ["family"]},
                   {"id": "late", "when": {"width": {"max": 64}}, "use": ["narrow"]})");
  check_error(search_error(), ErrorCode::invalid_file,
              {"user0.json:4: rule 'late': it is shadowed", "'high'", "'low'"});
}

TEST_CASE_METHOD(TableFixture,
                 "R1: what an earlier rule cannot run, or a real feature lets through, is not shadowed") {
  override_with(R"({"id": "limited", "use": ["narrow"]},
                   {"id": "low", "when": {"density": {"max": 10}}, "use": ["family"]},
                   {"id": "high", "when": {"density": {"min": 11}}, "use": ["family"]},
                   {"id": "between", "use": ["greedy"]})");
  CHECK(choice(toy_call(5376, 512)) == "between:greedy");
  CHECK(TableCheck(engine->registry()).errors.empty());
}

TEST_CASE_METHOD(TableFixture,
                 "R1: the check finds a gap in the merged table, and a call in it launches nothing") {
  const std::string table = toy_table(R"({"id": "low", "when": {"width": {"max": 64}}, "use": ["anywhere"]},
                                         {"id": "high", "when": {"width": {"min": 80}}, "use": ["anywhere"]})");
  sources[kToyTable] = table;
  check_error(search_error(), ErrorCode::invalid_file,
              {"toy/routes.json", "gap", "device=sm_90", "width=72"});
  check_error(error_of([&] { call_toy(*start(), {}, 0, toy_call(1, 72)); }), ErrorCode::no_route,
              {"no program of toy can run", "rule 'low' needs width <= 64", "rule 'high' needs width >= 80"});
  CHECK(driver.launches == 0);
  override_with(R"({"id": "patch", "when": {"width": {"in": [72]}}, "use": ["family"]})");
  CHECK(choice(toy_call(1, 72)) == "patch:family");
  CHECK(TableCheck(engine->registry()).errors.empty());
}

}  // namespace ingot::test
