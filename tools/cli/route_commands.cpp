// `ingot routes dump`, `explain` and `check`.
#include <algorithm>

#include "runtime/base/error.h"
#include "tools/cli/output.h"
#include "tools/cli/platforms.h"
#include "tools/shapes/shape_file.h"

namespace ingot::cli {
namespace {

Report value_report(const Feature& feature, double value) {
  if (feature.type == Feature::Type::choice || feature.type == Feature::Type::version) {
    return feature.format(value);
  }
  const bool whole = value == std::floor(value) && std::abs(value) < 1e18;
  return whole ? Report(static_cast<std::int64_t>(value)) : Report(value);
}

// As a table spells it.
Report condition_report(const Feature& feature, const Condition& condition) {
  Report tests = Report::object();
  if (std::isfinite(condition.min)) tests["min"] = value_report(feature, condition.min);
  if (std::isfinite(condition.max)) tests["max"] = value_report(feature, condition.max);
  if (condition.multiple_of != 0) tests["multiple_of"] = value_report(feature, condition.multiple_of);
  for (const double value : condition.in) tests["in"].push_back(value_report(feature, value));
  return condition.feature == Features::kDevice ? tests["in"] : tests;
}

Report evidence_report(const Evidence& evidence) {
  Report report = {{"kind", evidence.kind}};
  if (!evidence.gpu.empty()) report["gpu"] = evidence.gpu;
  if (evidence.sm_count) report["sm_count"] = *evidence.sm_count;
  if (!evidence.note.empty()) report["note"] = evidence.note;
  return report;
}

Strings program_ids(const Rule& rule) {
  return names_of(rule.use, [](const Program* program) { return program->id; });
}

Report rule_report(const Rule& rule, const Features& features) {
  Report report = {{"id", rule.id}};
  for (const Condition& condition : rule.conditions) {
    const Feature& feature = features[condition.feature];
    report[condition.feature < Features::kFirstOfCall ? "env" : "when"][feature.name] =
        condition_report(feature, condition);
  }
  report.update({{"use", program_ids(rule)},
                 {"evidence", evidence_report(rule.evidence)},
                 {"file", rule.file},
                 {"line", rule.line}});
  return report;
}

void print_rule(const Rule& rule, const Features& features) {
  const Strings tests =
      names_of(rule.conditions, [&](const Condition& c) { return features[c.feature].describe(c); });
  const Evidence& evidence = rule.evidence;
  fmt::print("  {}  ({}:{})\n    when      {}\n    use       {}\n    evidence  {}{}{}\n", rule.id, rule.file,
             rule.line, tests.empty() ? "always" : join(tests), join(program_ids(rule)), evidence.kind,
             evidence.gpu.empty() ? "" : " on " + evidence.gpu,
             evidence.note.empty() ? "" : ": " + evidence.note);
}

bool applies_to(const Rule& rule, const Platform& platform) {
  return std::any_of(platform.devices.begin(), platform.devices.end(), [&](Architecture device) {
    const auto excludes = [&](const Condition& c) {
      return c.feature == Features::kDevice && !c.holds(static_cast<double>(device));
    };
    const auto fits = [&](const Program* program) {
      return Environment{device, platform.targets}.fits(*program);
    };
    return std::none_of(rule.conditions.begin(), rule.conditions.end(), excludes) &&
           std::any_of(rule.use.begin(), rule.use.end(), fits);
  });
}

// This host's GPU if it is of that kind, with whatever the shape's words say instead.
Environment environment_for(const Platform& platform, const Shape& shape, Engine& engine) {
  Environment environment =
      local_gpu(platform, engine).value_or(Environment{platform.devices.front(), platform.targets});
  if (!std::isnan(shape.values[Features::kSmCount])) environment.sm_count = shape.values[Features::kSmCount];
  if (!std::isnan(shape.values[Features::kCudaVersion])) {
    environment.cuda_version = shape.values[Features::kCudaVersion];
  }
  return environment;
}

// What serving would load: a cached build, or else the first that the compiler knows.
Target serving_target(const Program& program, const Environment& environment, ProgramStore& store) {
  const Builds builds = program.builds_for(environment.targets);
  if (builds.size() == 1) return builds.front()->target;
  if (const std::optional<Binary> cached = store.find_cached(program, builds)) return cached->build->target;
  return store.first_known(builds).target;
}

// Why each earlier rule lost, then why each program that they did not name did.
Report losers(const Operator& op, const Environment& environment, const FeatureValues& values,
              const Route& chosen, const std::vector<PassedOver>& trace) {
  Report rows = Report::array();
  std::set<const Program*> explained = {chosen.program};
  for (const PassedOver& step : trace) {
    const Strings programs = step.program != nullptr ? Strings{step.program->id} : program_ids(*step.rule);
    rows.push_back({{"rule", step.rule->id}, {"programs", programs}, {"reason", step.reason}});
    if (step.program != nullptr) explained.insert(step.program);
    if (step.program == nullptr) explained.insert(step.rule->use.begin(), step.rule->use.end());
  }
  for (const Program& program : op.manifest.programs) {
    if (explained.contains(&program)) continue;
    const std::string reason = can_run(program, environment, values)
                                   ? fmt::format("could run it, but rule '{}' chose first", chosen.rule->id)
                                   : obstacle(program, op.manifest.features, environment, values);
    rows.push_back({{"rule", nullptr}, {"programs", Strings{program.id}}, {"reason", reason}});
  }
  return rows;
}

}  // namespace

int routes_dump(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  std::vector<Platform> platforms;
  if (!arguments.architectures.empty()) platforms = Platform::parse_list(join(arguments.architectures));
  Report tables = Report::array();
  for (const Operator* op : engine_of(runtime).registry().matching(arguments.op)) {
    if (!arguments.json) fmt::print("{}\n", op->manifest.op);
    Report rules = Report::array();
    for (const Rule& rule : op->rules) {
      const auto applies = [&](const Platform& platform) { return applies_to(rule, platform); };
      if (!platforms.empty() && std::none_of(platforms.begin(), platforms.end(), applies)) continue;
      rules.push_back(rule_report(rule, op->manifest.features));
      if (!arguments.json) print_rule(rule, op->manifest.features);
    }
    if (rules.empty() && !arguments.json) {
      fmt::print("  no rule has a program for {}\n", join(arguments.architectures));
    }
    tables.push_back({{"op", op->manifest.op}, {"rules", rules}});
  }
  if (arguments.json) print_json({{"tables", tables}});
  return kSuccess;
}

int routes_explain(const Arguments& arguments) {
  Runtime runtime(arguments.runtime);
  Engine& engine = engine_of(runtime);
  const Shape shape = parse_shape_words(arguments.words, engine.registry(), arguments.op);
  const std::vector<Platform> platforms = platforms_of(arguments, engine);
  if (platforms.size() != 1) refuse("--arch", "must name one architecture here, not {}", platforms.size());
  const Operator& op = *shape.op;
  const Features& features = op.manifest.features;
  const Environment environment = environment_for(platforms.front(), shape, engine);
  FeatureValues values = shape.values;
  op.check_and_complete(values);
  environment.describe_in(values);

  std::vector<PassedOver> trace;
  const Route chosen = route(op.rules, features, environment, values, &trace);
  if (chosen.program == nullptr) fail_no_route(op, environment, values);
  const std::string_view target = name_of(serving_target(*chosen.program, environment, engine.store()));
  const std::string kind = evidence_kind(*chosen.rule, environment);
  const Report passed_over = losers(op, environment, values, chosen, trace);

  if (arguments.json) {
    Report known = Report::object();
    for (std::size_t i = 0; i < features.size(); ++i) {
      if (!std::isnan(values[i])) known[features[i].name] = value_report(features[i], values[i]);
    }
    Report evidence = evidence_report(chosen.rule->evidence);
    evidence["kind"] = kind;
    print_json({{"op", op.manifest.op},
                {"program", chosen.program->id},
                {"target", target},
                {"rule", chosen.rule->id},
                {"file", chosen.rule->file},
                {"line", chosen.rule->line},
                {"evidence", evidence},
                {"features", known},
                {"passed_over", passed_over}});
    return kSuccess;
  }
  fmt::print("{} {}\nruns {} for {}, by the rule\n", op.manifest.op, features.describe(values),
             chosen.program->id, target);
  print_rule(*chosen.rule, features);
  if (kind != chosen.rule->evidence.kind) fmt::print("which is {} on this device\n", kind);
  if (!passed_over.empty()) fmt::print("\nPassed over:\n");
  print_table(passed_over, {"rule", "programs", "reason"});
  return kSuccess;
}

int routes_check(const Arguments& arguments) {
  RuntimeOptions options = arguments.runtime;
  options.route_files.insert(options.route_files.begin(), arguments.words.begin(), arguments.words.end());
  std::vector<Problem> problems;
  std::size_t rules = 0;
  try {
    Runtime runtime(options);
    for (const Operator& op : engine_of(runtime).registry().operators()) rules += op.rules.size();
  } catch (const FileError& error) {
    problems = error.problems();
  }
  for (const Problem& problem : problems) fmt::print(stderr, "{}\n", problem.text());
  if (arguments.json) {
    print_json({{"errors", report_of(problems)}});
  } else if (problems.empty()) {
    fmt::print("{} rules, the built-in ones included: no errors\n", rules);
  } else {
    fmt::print("{} error{}\n", problems.size(), problems.size() == 1 ? "" : "s");
  }
  const auto missing = [](const std::string& file) {
    std::error_code error;
    return !fs::exists(file, error);
  };
  if (std::any_of(options.route_files.begin(), options.route_files.end(), missing)) return kBadInput;
  return problems.empty() ? kSuccess : kFailure;
}

}  // namespace ingot::cli
