#include "runtime/inspect/route_report.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/inspect/platforms.h"
#include "runtime/inspect/shape_file.h"
#include "runtime/route/backends.h"

namespace ingot {
namespace {

bool admits(const Rule& rule, Architecture device) {
  return std::ranges::all_of(rule.conditions, [&](const Condition& c) {
    return c.feature != Features::kDevice || c.holds(static_cast<double>(device));
  });
}

// The many built-in rules for other devices would bury the reasons that matter.
void drop_other_devices(std::vector<PassedOver>& trace, Architecture device) {
  std::erase_if(
      trace, [&](const PassedOver& step) { return is_built_in(step.rule) && !admits(*step.rule, device); });
}

bool applies_to(const Rule& rule, const Platform& platform) {
  return std::any_of(platform.devices.begin(), platform.devices.end(), [&](Architecture device) {
    const auto fits = [&](const Program* program) {
      return Environment{device, platform.targets}.fits(*program);
    };
    return admits(rule, device) && (rule.use.empty() || std::ranges::any_of(rule.use, fits));
  });
}

// This host's GPU if it is of that kind, with whatever the shape's words say instead.
Environment environment_for(const Platform& platform, const Shape& shape, Engine& engine) {
  Environment environment = environment_on(platform, engine);
  if (!std::isnan(shape.values[Features::kSmCount])) environment.sm_count = shape.values[Features::kSmCount];
  if (!std::isnan(shape.values[Features::kCudaVersion])) {
    environment.cuda_version = shape.values[Features::kCudaVersion];
  }
  return environment;
}

// What serving would load: a cached build, or else the first that the compiler knows.
Target serving_target(const Program& program, const Environment& environment, ProgramStore& store) {
  const Builds builds = program.builds_for(environment.targets);
  if (builds.size() == 1 || !program.has_code()) return builds.front()->target;
  std::optional<Version> driver;
  if (!std::isnan(environment.cuda_version))
    driver = Version::from_number(static_cast<int>(environment.cuda_version));
  if (const std::optional<Binary> cached = store.find_cached(program, builds, driver))
    return cached->build->target;
  return store.first_known(builds, driver).target;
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

Report losing_backends(const Manifest& manifest, const Environment& environment, const FeatureValues& values,
                       const Route& chosen) {
  Report rows = Report::array();
  if (!manifest.backend_feature) return rows;
  const Strings& backends = manifest.features[*manifest.backend_feature].choices;
  const bool pinned = values[*manifest.backend_feature] != 0;
  for (const std::string& backend : std::span(backends).subspan(1)) {
    if (backend == chosen.program->backend()) continue;
    std::string reason = backend_obstacle(backend, manifest, environment, values);
    const bool usable = reason.empty();
    if (usable) {
      reason = pinned
                   ? fmt::format("could run it, but the back end is pinned to {}", chosen.program->backend())
                   : fmt::format("could run it, but rule '{}' chose {}", chosen.rule->id,
                                 chosen.program->backend());
    }
    rows.push_back({{"backend", backend}, {"can_run", usable}, {"reason", reason}});
  }
  return rows;
}

// How things differ from when the rule was measured.
Strings staleness(Engine& engine, const Operator& op, const Rule& rule, const Environment& environment,
                  const FeatureValues& values) {
  Strings stale = stale_versions(rule, op.manifest.features, environment, values);
  const auto was_timed = [&](Architecture each) {
    return applies_to(rule, Platform::of(each)) && engine.registry().code_of(op, each) == rule.evidence.code;
  };
  if (!rule.evidence.code.empty() && std::ranges::none_of(kArchitectures, was_timed))
    stale.emplace_back("the kernels have changed");
  return stale;
}

}  // namespace

std::vector<const Rule*> rules_for(const Rules& all, const std::string& arch) {
  const std::vector<Platform> platforms = arch.empty() ? std::vector<Platform>{} : Platform::parse_list(arch);
  std::vector<const Rule*> rules;
  for (const Rule& rule : all) {
    const auto applies = [&](const Platform& platform) { return applies_to(rule, platform); };
    if (arch.empty() || std::any_of(platforms.begin(), platforms.end(), applies)) rules.push_back(&rule);
  }
  return rules;
}

Strings stale_here(Engine& engine, const Operator& op, const Rule& rule) {
  FeatureValues values = unknown_features();
  for (const Condition& recorded : rule.evidence.versions) {
    if (recorded.feature != Features::kCudaVersion) continue;
    try {
      values[recorded.feature] = engine.driver().version.number();
    } catch (const Error&) {
      // With no driver there is nothing to compare.
    }
  }
  Environment host{};
  host.libraries = &engine.libraries();
  return staleness(engine, op, rule, host, values);
}

Report dump_report(Engine& engine, const std::string& op_name, const std::string& arch) {
  Report tables = Report::array();
  for (const Operator* op : engine.registry().matching(op_name)) {
    const auto report_of_rules = [&](const Rules& all) {
      Report rules = Report::array();
      for (const Rule* rule : rules_for(all, arch)) {
        rules.push_back(rule_report(*rule, op->manifest.features, stale_here(engine, *op, *rule)));
      }
      return rules;
    };
    tables.push_back({{"op", op->manifest.op}, {"rules", report_of_rules(op->rules)}});
    if (op->manifest.launch) tables.back()["launch_rules"] = report_of_rules(op->launch_rules);
    if (!op->cost_rules.empty()) tables.back()["cost_rules"] = report_of_rules(op->cost_rules);
  }
  return {{"tables", tables}};
}

Explanation::Explanation(Engine& engine, const std::string& op_name, const Strings& words,
                         const std::string& arch) {
  Shape shape = parse_shape_words(words, engine.registry(), op_name);
  impose_settings(engine.settings(), shape);
  const std::vector<Platform> platforms = platforms_of(arch, engine);
  if (platforms.size() != 1) refuse("arch", "must name one architecture here, not {}", platforms.size());
  explain(engine, *shape.op, shape.values, environment_for(platforms.front(), shape, engine));
}

void Explanation::explain(Engine& engine, const Operator& of_op, const FeatureValues& call,
                          const Environment& environment) {
  op = &of_op;
  values = given = call;
  op->check_and_complete(values);
  environment.describe_in(values);

  std::vector<PassedOver> trace;
  chosen = route(op->rules, op->manifest.features, environment, values, &trace);
  if (chosen.program == nullptr) fail_no_route(*op, environment, values);
  target = name_of(serving_target(*chosen.program, environment, engine.store()));
  evidence = evidence_kind(*chosen.rule, environment);
  stale = staleness(engine, *op, *chosen.rule, environment, values);
  drop_other_devices(trace, environment.architecture);
  passed_over = losers(*op, environment, values, chosen, trace);
  backends = losing_backends(op->manifest, environment, values, chosen);
  for (const StepCall& step : op->steps_of(*chosen.program, values))
    steps.emplace_back().explain(engine, *step.op, step.given, environment);
  const Costs routed = route_costs(op->cost_rules, environment, values);
  for (std::size_t i = 0; i < op->definition.costs.size(); ++i) {
    if (const Rule* rule = routed.rules[i]) {
      costs.push_back({{"cost", op->definition.costs[i].name},
                       {"value", routed.values[i]},
                       {"rule", rule->id},
                       {"file", rule->file},
                       {"line", rule->line}});
    }
  }
  if (!op->manifest.launch) return;
  trace.clear();
  launch = route_launch(*op, *chosen.program, environment, values, {}, &trace);
  drop_other_devices(trace, environment.architecture);
  launch_evidence = evidence_kind(*launch.rule, environment);
  launch_stale = staleness(engine, *op, *launch.rule, environment, values);
  for (const PassedOver& step : trace) {
    if (step.program == nullptr)
      launch_passed_over.push_back({{"rule", step.rule->id}, {"reason", step.reason}});
  }
}

Explanation::Origin Explanation::origin_of(std::size_t feature) const {
  const Features& features = op->manifest.features;
  if (features.scope_of(feature) == Features::Scope::environment) return Origin::device;
  if (!std::isnan(given[feature])) return Origin::given;
  if (features[feature].default_value) return Origin::defaulted;
  return features[feature].source == Feature::Source::hint ? Origin::estimated : Origin::derived;
}

Report Explanation::report() const {
  const Features& features = op->manifest.features;
  Report known = Report::object();
  Strings estimated;
  for (std::size_t i = 0; i < features.size(); ++i) {
    if (std::isnan(values[i])) continue;
    known[features[i].name] = value_report(features[i], values[i]);
    if (origin_of(i) == Origin::estimated) estimated.push_back(features[i].name);
  }
  Report evidence_here = evidence_report(chosen.rule->evidence, features, stale);
  evidence_here["kind"] = evidence;
  Report all = {{"op", op->manifest.op},     {"program", chosen.program->id},
                {"target", target},          {"rule", chosen.rule->id},
                {"file", chosen.rule->file}, {"line", chosen.rule->line},
                {"evidence", evidence_here}, {"features", known},
                {"estimated", estimated},    {"passed_over", passed_over}};
  if (!backends.empty()) all.update({{"backend", chosen.program->backend()}, {"other_backends", backends}});
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Explanation& step = steps[i];
    all["steps"]
        .emplace_back(Report{{"step", chosen.program->steps[i].name},
                             {"shape", step.op->manifest.features.describe(step.given)}})
        .update(step.report());
  }
  if (!costs.empty()) all["costs"] = costs;
  if (launch.program == nullptr) return all;
  Report of_launch = evidence_report(launch.rule->evidence, features, launch_stale);
  of_launch["kind"] = launch_evidence;
  const Build& shape = launch.program->builds.front();
  all["launch"] = {{"shape", launch.program->id}, {"threads", shape.threads},
                   {"cluster", shape.cluster},    {"rule", launch.rule->id},
                   {"file", launch.rule->file},   {"line", launch.rule->line},
                   {"evidence", of_launch},       {"passed_over", launch_passed_over}};
  return all;
}

}  // namespace ingot
