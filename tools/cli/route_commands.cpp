// `ingot routes dump`, `explain` and `check`.
#include <algorithm>
#include <set>

#include "runtime/base/error.h"
#include "runtime/inspect/route_report.h"
#include "runtime/inspect/table_check.h"
#include "tools/cli/cases.h"
#include "tools/cli/model_command.h"
#include "tools/cli/output.h"
#include "tools/tune/routes_page.h"

namespace ingot::cli {
namespace {

std::string when(const Rule& rule, const Features& features) {
  return rule.conditions.empty() ? "always" : join(conditions_of(rule, features));
}

// A rule may name one design for each of many types.
std::string abridged(const Strings& ids) {
  return ids.size() <= 2 ? join(ids) : fmt::format("{} and {} more", ids.front(), ids.size() - 1);
}

// Its programs, or else its costs.
Strings choices_of(const Rule& rule) {
  if (rule.costs.empty()) return program_ids(rule);
  return names_of(rule.costs,
                  [](const GivenCost& given) { return fmt::format("{}={}", given.name, given.value); });
}

void print_rule(const Rule& rule, const Features& features, const Strings& stale) {
  const Evidence& evidence = rule.evidence;
  show("  {}  ({}:{})\n    when      {}\n    use       {}\n    evidence  {}{}{}\n", rule.id, rule.file,
       rule.line, when(rule, features), join(choices_of(rule)), evidence.kind,
       evidence.gpu.empty() ? "" : " on " + evidence.gpu, evidence.note.empty() ? "" : ": " + evidence.note);
  const Strings versions = versions_of(evidence, features);
  if (!versions.empty()) show("    versions  {}\n", join(versions));
  for (const TimedShape& timed : evidence.times) show("    timed     {}\n", describe(timed));
  if (!stale.empty()) show("    stale     {}\n", join(stale));
}

// The rules of one list that apply to the architectures asked for.
struct RuleGroup {
  const Operator* op;
  std::string title;
  std::vector<const Rule*> rules;
};

std::vector<RuleGroup> groups_of(const Registry& registry, const std::string& op_name,
                                 const std::string& arch) {
  std::vector<RuleGroup> groups;
  for (const Operator* op : registry.matching(op_name)) {
    groups.push_back({op, op->manifest.op, rules_for(op->rules, arch)});
    if (op->manifest.launch)
      groups.push_back({op, op->manifest.op + ": launch rules", rules_for(op->launch_rules, arch)});
    if (const auto rules = rules_for(op->cost_rules, arch); !rules.empty())
      groups.push_back({op, op->manifest.op + ": cost rules", rules});
  }
  return groups;
}

std::string verdict_on(Engine& engine, const Operator& op, const Rule& rule) {
  return rule.evidence.kind + (stale_here(engine, op, rule).empty() ? "" : " but stale");
}

// A row for each table.
void print_tables(Engine& engine, const std::vector<RuleGroup>& groups) {
  Report rows = Report::array();
  for (const RuleGroup& group : groups) {
    if (group.rules.empty()) rows.push_back({{"op", group.title}, {"rules", 0}});
    for (auto rule = group.rules.begin(); rule != group.rules.end();) {
      const auto first = rule;
      std::set<std::string> verdicts;
      for (; rule != group.rules.end() && (*rule)->file == (*first)->file; ++rule)
        verdicts.insert(verdict_on(engine, *group.op, **rule));
      rows.push_back(
          {{"op", group.title}, {"table", (*first)->file}, {"rules", rule - first}, {"evidence", verdicts}});
    }
  }
  print_table(rows, {"op", "table", "rules", "evidence"});
}

// A row for each rule.
void print_rules(Engine& engine, RuleGroup group, bool with_built_in) {
  if (!with_built_in) std::erase_if(group.rules, is_built_in);
  Report rows = Report::array();
  for (const Rule* rule : group.rules) {
    rows.push_back({{"rule", rule->id},
                    {"use", abridged(choices_of(*rule))},
                    {"evidence", verdict_on(engine, *group.op, *rule)},
                    {"when", when(*rule, group.op->manifest.features)}});
  }
  if (!rows.empty()) show("\n{}\n", group.title);
  print_table(rows, {"rule", "use", "evidence", "when"});
}

void print_features(const Explanation& why) {
  using Origin = Explanation::Origin;
  const Features& features = why.op->manifest.features;
  for (const auto& [origin, label] : {std::pair{Origin::given, "given"},
                                      {Origin::defaulted, "defaults"},
                                      {Origin::estimated, "estimated"},
                                      {Origin::derived, "derived"},
                                      {Origin::device, "on"}}) {
    FeatureValues some = unknown_features();
    for (std::size_t i = 0; i < features.size(); ++i) {
      if (why.origin_of(i) == origin) some[i] = why.values[i];
    }
    const std::string words = features.describe(some);
    if (words.empty()) continue;
    show("  {:<10} {}{}\n", label, words, origin == Origin::estimated ? "  (give it if you know it)" : "");
  }
}

// The first rows are those of the user's own tables.
void print_losers(const char* title, Report rows, bool all) {
  constexpr std::size_t kShown = 10;
  const std::size_t hidden = all || rows.size() <= kShown + 1 ? 0 : rows.size() - kShown;
  rows.erase(rows.end() - static_cast<std::ptrdiff_t>(hidden), rows.end());
  for (Report& row : rows) {
    if (!all && row.contains("programs")) row["programs"] = abridged(row["programs"].get<Strings>());
  }
  if (!rows.empty()) show("\n{}:\n", title);
  print_table(rows, {"backend", "rule", "programs", "reason"});
  if (hidden > 0) show("and {} more, which -v lists\n", hidden);
}

void print_steps(Report steps) {
  for (Report& step : steps) {
    step["rule"] = fmt::format("{} ({}:{})", step["rule"].get<std::string>(), step["file"].get<std::string>(),
                               step["line"].get<int>());
  }
  show("\nThe steps:\n");
  print_table(steps, {"step", "op", "program", "target", "rule", "shape"});
}

}  // namespace

int routes_dump(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  Engine& engine = engine_of(runtime);
  const std::string arch = join(arguments.architectures);
  if (arguments.html) {
    if (arguments.json) refuse("--html", "cannot be given with --json");
    fmt::print("{}",
               tune::routes_page(engine, arguments.op, arch, shapes_to_route(arguments, engine.registry())));
    return kSuccess;
  }
  if (!arguments.shapes.empty()) refuse("--shapes", "is only for --html");
  if (arguments.json) {
    fmt::print("{}\n", runtime.dump_routes(arguments.op, arch));
    return kSuccess;
  }
  const std::vector<RuleGroup> groups = groups_of(engine.registry(), arguments.op, arch);
  if (arguments.verbose) {
    for (const auto& [op, title, rules] : groups) {
      show("{}\n", title);
      for (const Rule* rule : rules) print_rule(*rule, op->manifest.features, stale_here(engine, *op, *rule));
      if (rules.empty()) show("  no rule has a program for {}\n", arch);
    }
    return kSuccess;
  }
  print_tables(engine, groups);
  for (const RuleGroup& group : groups) print_rules(engine, group, !arguments.op.empty());
  show("\nAdd {}-v for each rule in full, with its evidence.\n",
       arguments.op.empty() ? "--op OP for an operator's rules, or " : "");
  return kSuccess;
}

int routes_explain(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  if (!arguments.model.empty()) return explain_model(arguments, engine_of(runtime));
  const Explanation why(engine_of(runtime), arguments.op, arguments.words, join(arguments.architectures));
  if (arguments.json) {
    print_json(why.report());
    return kSuccess;
  }
  const Manifest& manifest = why.op->manifest;
  show("{} runs {} for {}", manifest.op, why.chosen.program->id, why.target);
  if (why.launch.program != nullptr) {
    const Build& shape = why.launch.program->builds.front();
    show(", with {} threads x {} blocks to a cluster", shape.threads, shape.cluster);
  }
  show("\n");
  if (!why.steps.empty()) print_steps(why.report()["steps"]);
  show("\nThe call:\n");
  print_features(why);
  const auto print_choice = [&](const char* title, Rule rule, const Strings& stale, const std::string& kind) {
    if (!arguments.verbose) rule.evidence.times.clear();
    show("\n{}:\n", title);
    print_rule(rule, manifest.features, stale);
    if (kind != rule.evidence.kind) show("    here      {} on this device\n", kind);
  };
  print_choice("The rule", *why.chosen.rule, why.stale, why.evidence);
  if (why.launch.program != nullptr)
    print_choice("The launch rule", *why.launch.rule, why.launch_stale, why.launch_evidence);
  if (!why.costs.empty()) show("\nThe costs, for a program that splits K:\n");
  print_table(why.costs, {"cost", "value", "rule", "file"});
  print_losers("Other back ends", why.backends, true);
  print_losers("Passed over", why.passed_over, arguments.verbose);
  print_losers("Launch rules passed over", why.launch_passed_over, arguments.verbose);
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
    for (const Operator& op : registry.operators())
      rules += op.rules.size() + op.launch_rules.size() + op.cost_rules.size();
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
