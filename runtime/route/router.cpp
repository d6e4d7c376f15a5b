#include "runtime/route/router.h"

#include <fmt/core.h>

#include <algorithm>

namespace ingot {
namespace {

std::string explain_unmet(const Condition& unmet, const Features& features, const Environment& environment,
                          FeatureValues values) {
  const bool asked = unmet.library && std::isnan(values[unmet.feature]);
  values[unmet.feature] = environment.value_for(unmet, values);
  if (!unmet.library || values[unmet.feature] != kAbsent) return features.explain_unmet(unmet, values);
  return fmt::format("needs {}, which is unavailable{}", title_of(*unmet.library),
                     asked ? ": " + environment.libraries->status(*unmet.library).reason : "");
}

}  // namespace

double Environment::version_of(Library library) const {
  if (libraries == nullptr) return kUnknown;
  const std::optional<Version>& version = libraries->status(library).version;
  return version ? version->number() : kAbsent;
}

bool Environment::fits(const Program& program) const {
  return std::any_of(targets.begin(), targets.end(),
                     [&](Target target) { return fits(program.build_for(target)); });
}

std::vector<const Program*> Environment::programs_of(const Manifest& manifest) const {
  std::vector<const Program*> programs;
  for (const Program& program : manifest.programs) {
    if (program.has_code() && fits(program)) programs.push_back(&program);
  }
  return programs;
}

Route route(const Rules& rules, const Features& features, const Environment& environment,
            const FeatureValues& values, std::vector<PassedOver>* trace) {
  bool fell_through = false;
  for (const Rule& rule : rules) {
    if (const Condition* unmet = environment.first_unmet(rule.conditions, values)) {
      if (trace != nullptr)
        trace->push_back({&rule, nullptr, explain_unmet(*unmet, features, environment, values)});
      continue;
    }
    for (const Program* program : rule.use) {
      if (can_run(*program, environment, values)) return {program, &rule, fell_through};
      fell_through = fell_through || !rule.variants;
      if (trace != nullptr) {
        trace->push_back({&rule, program, obstacle(*program, features, environment, values)});
      }
    }
    fell_through = true;
  }
  return {};
}

std::string obstacle(const Program& program, const Features& features, const Environment& environment,
                     const FeatureValues& values) {
  if (program.helper) return "only prepares operands for other programs";
  const std::vector<const Build*> builds = program.builds_for(environment.targets);
  if (builds.empty()) {
    return "has no code for " +
           join(names_of(environment.targets, [](Target t) { return name_of(t); }), " or ");
  }
  if (const Condition* unmet = environment.first_unmet(program.limits, values)) {
    return explain_unmet(*unmet, features, environment, values);
  }
  return fmt::format("needs {} bytes of shared memory, but the device has {}", builds.front()->shared_bytes,
                     environment.shared_bytes);
}

Strings stale_versions(const Rule& rule, const Features& features, const Environment& environment,
                       const FeatureValues& values) {
  Strings differences;
  for (const Condition& recorded : rule.evidence.versions) {
    const double here = environment.value_for(recorded, values);
    if (std::isnan(here) || recorded.holds(here)) continue;
    const Feature& feature = features[recorded.feature];
    differences.push_back(
        fmt::format("{} was {} and is {}", feature.name, feature.format(recorded.min), feature.format(here)));
  }
  return differences;
}

std::string evidence_kind(const Rule& rule, const Environment& environment) {
  const Evidence& evidence = rule.evidence;
  const bool other_gpu =
      !evidence.gpu.empty() && !environment.gpu_name.empty() && evidence.gpu != environment.gpu_name;
  const bool other_size =
      evidence.sm_count && !std::isnan(environment.sm_count) && *evidence.sm_count != environment.sm_count;
  return other_gpu || other_size || environment.shared_bytes < kMaxSharedBytes ? "untuned" : evidence.kind;
}

}  // namespace ingot
