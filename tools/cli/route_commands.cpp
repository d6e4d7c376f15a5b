// `ingot routes dump`, `explain` and `check`.
#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/inspect/route_report.h"
#include "runtime/inspect/table_check.h"
#include "tools/cli/cases.h"
#include "tools/cli/output.h"
#include "tools/tune/routes_page.h"

namespace ingot::cli {
namespace {

void print_rule(const Rule& rule, const Features& features, const Strings& stale) {
  const Strings tests = conditions_of(rule, features);
  const Evidence& evidence = rule.evidence;
  show("  {}  ({}:{})\n    when      {}\n    use       {}\n    evidence  {}{}{}\n", rule.id, rule.file,
       rule.line, tests.empty() ? "always" : join(tests), join(program_ids(rule)), evidence.kind,
       evidence.gpu.empty() ? "" : " on " + evidence.gpu, evidence.note.empty() ? "" : ": " + evidence.note);
  const Strings versions = versions_of(evidence, features);
  if (!versions.empty()) show("    versions  {}\n", join(versions));
  for (const TimedShape& timed : evidence.times) show("    timed     {}\n", describe(timed));
  if (!stale.empty()) show("    stale     {}\n", join(stale));
}

}  // namespace

int routes_dump(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  const std::string arch = join(arguments.architectures);
  if (arguments.html) {
    if (arguments.json) refuse("--html", "cannot be given with --json");
    Engine& engine = engine_of(runtime);
    fmt::print("{}",
               tune::routes_page(engine, arguments.op, arch, shapes_to_route(arguments, engine.registry())));
    return kSuccess;
  }
  if (!arguments.shapes.empty()) refuse("--shapes", "is only for --html");
  if (arguments.json) {
    fmt::print("{}\n", runtime.dump_routes(arguments.op, arch));
    return kSuccess;
  }
  for (const Operator* op : engine_of(runtime).registry().matching(arguments.op)) {
    const std::vector<const Rule*> rules = rules_for(op->rules, arch);
    show("{}\n", op->manifest.op);
    for (const Rule* rule : rules) {
      print_rule(*rule, op->manifest.features, stale_here(engine_of(runtime), *op, *rule));
    }
    if (rules.empty()) show("  no rule has a program for {}\n", arch);
    if (op->manifest.launch) show("{}: launch rules\n", op->manifest.op);
    for (const Rule* rule : rules_for(op->launch_rules, arch)) {
      print_rule(*rule, op->manifest.features, stale_here(engine_of(runtime), *op, *rule));
    }
  }
  return kSuccess;
}

int routes_explain(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  const Explanation why(engine_of(runtime), arguments.op, arguments.words, join(arguments.architectures));
  if (arguments.json) {
    print_json(why.report());
    return kSuccess;
  }
  const Manifest& manifest = why.op->manifest;
  show("{} {}\nruns {} for {}, by the rule\n", manifest.op, manifest.features.describe(why.values),
       why.chosen.program->id, why.target);
  print_rule(*why.chosen.rule, manifest.features, why.stale);
  if (why.evidence != why.chosen.rule->evidence.kind) show("which is {} on this device\n", why.evidence);
  if (why.launch.program != nullptr) {
    const Build& shape = why.launch.program->builds.front();
    show("with {} threads x {} blocks to a cluster, by the launch rule\n", shape.threads, shape.cluster);
    print_rule(*why.launch.rule, manifest.features, {});
    if (why.launch_evidence != why.launch.rule->evidence.kind)
      show("which is {} on this device\n", why.launch_evidence);
  }
  if (!why.backends.empty()) show("\nOther back ends:\n");
  print_table(why.backends, {"backend", "reason"});
  if (!why.passed_over.empty()) show("\nPassed over:\n");
  print_table(why.passed_over, {"rule", "programs", "reason"});
  if (!why.launch_passed_over.empty()) show("\nLaunch rules passed over:\n");
  print_table(why.launch_passed_over, {"rule", "reason"});
  return kSuccess;
}

int routes_check(const Arguments& arguments) {
  RuntimeOptions options = arguments.runtime;
  options.route_files.insert(options.route_files.begin(), arguments.words.begin(), arguments.words.end());
  std::vector<Problem> problems;
  std::vector<Problem> warnings;
  std::size_t rules = 0;
  try {
    Runtime runtime(options);
    const Registry& registry = engine_of(runtime).registry();
    for (const Operator& op : registry.operators()) rules += op.rules.size() + op.launch_rules.size();
    const TableCheck check(registry);
    problems = check.errors;
    warnings = check.warnings;
  } catch (const FileError& error) {
    problems = error.problems();
  }
  for (const Problem& problem : problems) tell("{}\n", problem.text());
  for (const Problem& warning : warnings) tell("warning: {}\n", warning.text());
  if (arguments.json) {
    Report report = {{"errors", report_of(problems)}};
    if (!warnings.empty()) report["warnings"] = report_of(warnings);
    print_json(report);
  } else if (problems.empty()) {
    show("{} rules, the built-in ones included: no errors{}\n", rules,
         warnings.empty() ? "" : " found, but the check is incomplete");
  } else {
    show("{} error{}\n", problems.size(), problems.size() == 1 ? "" : "s");
  }
  const auto missing = [](const std::string& file) {
    std::error_code error;
    return !fs::exists(file, error);
  };
  if (std::any_of(options.route_files.begin(), options.route_files.end(), missing)) return kBadInput;
  return problems.empty() ? kSuccess : kFailure;
}

}  // namespace ingot::cli
