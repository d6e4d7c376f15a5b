#include "runtime/inspect/rule_report.h"

#include <fmt/core.h>

namespace ingot {
namespace {

// As a table spells it.
Report condition_report(const Feature& feature, const Condition& condition) {
  Report tests = Report::object();
  if (std::isfinite(condition.min)) tests["min"] = value_report(feature, condition.min);
  if (std::isfinite(condition.max)) tests["max"] = value_report(feature, condition.max);
  if (condition.multiple_of != 0) tests["multiple_of"] = value_report(feature, condition.multiple_of);
  for (const double value : condition.in) tests["in"].push_back(value_report(feature, value));
  return condition.feature == Features::kDevice ? tests["in"] : tests;
}

}  // namespace

Report value_report(const Feature& feature, double value) {
  if (feature.type == Feature::Type::choice || feature.type == Feature::Type::version) {
    return feature.format(value);
  }
  const bool whole = value == std::floor(value) && std::abs(value) < 1e18;
  return whole ? Report(static_cast<std::int64_t>(value)) : Report(value);
}

Strings program_ids(const Rule& rule) {
  return names_of(rule.use, [](const Program* program) { return program->id; });
}

Strings conditions_of(const Rule& rule, const Features& features) {
  return names_of(rule.conditions, [&](const Condition& c) { return features[c.feature].describe(c); });
}

Strings versions_of(const Evidence& evidence, const Features& features) {
  return names_of(evidence.versions, [&](const Condition& c) {
    return features[c.feature].name + " " + features[c.feature].format(c.min);
  });
}

std::string describe(const TimedShape& timed) {
  const Strings times =
      names_of(timed.us, [](const auto& time) { return fmt::format("{} {} us", time.first, time.second); });
  return timed.shape + ": " + join(times);
}

Report evidence_report(const Evidence& evidence, const Features& features, const Strings& stale) {
  Report report = {{"kind", evidence.kind}};
  if (!evidence.gpu.empty()) report["gpu"] = evidence.gpu;
  if (evidence.sm_count) report["sm_count"] = *evidence.sm_count;
  for (const Condition& version : evidence.versions) {
    report["versions"][features[version.feature].name] = features[version.feature].format(version.min);
  }
  if (!evidence.code.empty()) report["code"] = evidence.code;
  if (!evidence.note.empty()) report["note"] = evidence.note;
  for (const TimedShape& timed : evidence.times) {
    Report& row = report["times"].emplace_back(Report{{"shape", timed.shape}, {"us", Report::object()}});
    for (const auto& [id, us] : timed.us) row["us"][id] = us;
  }
  if (!stale.empty()) report["stale"] = stale;
  return report;
}

Report rule_report(const Rule& rule, const Features& features, const Strings& stale) {
  Report report = {{"id", rule.id}};
  for (const Condition& condition : rule.conditions) {
    const Feature& feature = features[condition.feature];
    report[features.scope_of(condition.feature) == Features::Scope::environment ? "env" : "when"]
          [feature.name] = condition_report(feature, condition);
  }
  if (rule.variants) report["variants"] = true;
  if (!rule.use.empty()) report["use"] = program_ids(rule);
  for (const GivenCost& given : rule.costs) report["costs"][std::string(given.name)] = given.value;
  report.update({{"evidence", evidence_report(rule.evidence, features, stale)},
                 {"file", rule.file},
                 {"line", rule.line}});
  return report;
}

}  // namespace ingot
