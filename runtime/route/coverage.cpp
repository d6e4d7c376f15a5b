#include "runtime/route/coverage.h"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/route/call_search.h"

namespace ingot {
namespace {

// A list of rules on one architecture.
struct DeviceView {
  Environment environment;
  Region calls;
  std::vector<Clause> clauses;
};

std::vector<DeviceView> views_of(std::span<const Rule> rules, const Features& features, Effort& effort) {
  std::vector<DeviceView> views;
  for (const Architecture architecture : kArchitectures) {
    const Environment environment{architecture, targets_of(architecture)};
    FeatureValues bounds = unknown_features();
    environment.describe_in(bounds);
    views.push_back({environment, Region(features, bounds, bounds), clauses_of(rules, environment, effort)});
  }
  return views;
}

Region calls_for(const Clause& clause, const Region& among, Effort& effort) {
  return among.where(clause.rule->conditions, effort).where(clause.program->limits, effort);
}

// The clauses of the rules before this one, and its own.
std::pair<std::span<const Clause>, std::span<const Clause>> split_at(const Rule& rule,
                                                                     const DeviceView& view) {
  const auto begin = view.clauses.begin();
  const auto own =
      std::partition_point(begin, view.clauses.end(), [&](const Clause& c) { return c.rule < &rule; });
  const auto later =
      std::partition_point(own, view.clauses.end(), [&](const Clause& c) { return c.rule == &rule; });
  return {{begin, own}, {own, later}};
}

bool wins_a_call(const Rule& rule, const DeviceView& view, const Region& among, Effort& effort) {
  const Region matching = among.where(rule.conditions, effort);
  if (matching.empty()) return false;
  const auto clauses = split_at(rule, view);
  return std::any_of(clauses.second.begin(), clauses.second.end(), [&](const Clause& clause) {
    return escaping_call(matching.where(clause.program->limits, effort), clauses.first, effort).has_value();
  });
}

std::string cause_of_death(const Rule& dead, const Rules& rules, const std::vector<DeviceView>& views,
                           Effort& effort) {
  std::set<const Rule*> takers;
  bool suits_a_call = false;
  for (const DeviceView& view : views) {
    for (const Clause& clause : split_at(dead, view).second) {
      suits_a_call = suits_a_call || !calls_for(clause, view.calls, effort).empty();
    }
  }
  if (!suits_a_call) {
    return "it can never be chosen: no legal call both meets its conditions and suits one of its programs";
  }
  for (const DeviceView& view : views) {
    const Region wanted = view.calls.where(dead.conditions, effort);
    for (const Rule* rule = rules.data(); rule != &dead && !wanted.empty(); ++rule) {
      if (!takers.contains(rule) && wins_a_call(*rule, view, wanted, effort)) takers.insert(rule);
    }
  }
  return fmt::format("it is shadowed: every call that it could take goes first to {}",
                     join(names_of(takers, [](const Rule* rule) { return "'" + rule->id + "'"; }), " or "));
}

// The first that `search` finds on an architecture. An operator's own table comes last and seldom leaves
// anything, in which case the users' tables before it need no search.
template <class Search>
std::optional<FeatureValues> first_gap(const Rules& rules, const Manifest& manifest, Search search) {
  Effort effort(rules.size());
  const auto gap_in = [&](std::span<const Rule> some) -> std::optional<FeatureValues> {
    for (const DeviceView& view : views_of(some, manifest.features, effort)) {
      if (const std::optional<FeatureValues> gap = search(view, effort)) return gap;
    }
    return std::nullopt;
  };
  const auto in_another_file = [&](const Rule& rule) { return rule.file != rules.back().file; };
  const auto last_file = std::find_if(rules.rbegin(), rules.rend(), in_another_file).base();
  try {
    return last_file == rules.begin() || gap_in({last_file, rules.end()}) ? gap_in(rules) : std::nullopt;
  } catch (const Effort::Exhausted&) {
    throw FileError(Problem{rules.empty() ? manifest.op : rules.back().file,
                            0,
                            {},
                            "the check for gaps gave up, since the rules overlap in too many ways; end the "
                            "table with a rule that has no conditions"});
  }
}

}  // namespace

std::vector<Problem> find_dead_rules(const Rules& rules, const Manifest& manifest) {
  Effort effort(rules.size());
  // Naming who shadows a rule is a courtesy, which must not use up what the check needs.
  Effort for_causes(0);
  std::vector<Problem> problems;
  const Rule* current = rules.data();
  try {
    const std::vector<DeviceView> views = views_of(rules, manifest.features, effort);
    for (const Rule& rule : rules) {
      current = &rule;
      const auto wins = [&](const DeviceView& view) { return wins_a_call(rule, view, view.calls, effort); };
      if (std::any_of(views.begin(), views.end(), wins)) continue;
      problems.push_back({rule.file, rule.line, rule.id, "it is shadowed, or can never be chosen"});
      try {
        problems.back().cause = cause_of_death(rule, rules, views, for_causes);
      } catch (const Effort::Exhausted&) {
        continue;
      }
    }
  } catch (const Effort::Exhausted&) {
    problems.push_back(
        {current->file, current->line, current->id,
         "the check for shadowed rules gave up here, since the rules overlap in too many ways; "
         "simplify their conditions, or move this rule and the rest to another file"});
    throw FileError(std::move(problems));
  }
  return problems;
}

std::optional<FeatureValues> find_gap(const Rules& rules, const Manifest& manifest) {
  return first_gap(rules, manifest, [&](const DeviceView& view, Effort& effort) {
    const bool has_programs = !view.environment.programs_of(manifest).empty();
    return has_programs ? lowest_escaping_call(view.calls, view.clauses, effort) : std::nullopt;
  });
}

std::optional<FeatureValues> find_unrouted(const Rules& rules, const Manifest& manifest) {
  return first_gap(
      rules, manifest, [&](const DeviceView& view, Effort& effort) -> std::optional<FeatureValues> {
        for (const Program& program : manifest.programs) {
          if (program.helper || !view.environment.fits(program)) continue;
          Conditions wanted = program.limits;
          if (program.library) {
            const Feature& backend = manifest.features[*manifest.backend_feature];
            wanted.push_back({.feature = backend.domain.feature, .in = {backend.parse(program.backend())}});
          }
          if (const auto gap = lowest_escaping_call(view.calls.where(wanted, effort), view.clauses, effort))
            return gap;
        }
        return std::nullopt;
      });
}

std::set<const Program*> programs_between(const Rules& rules, const Manifest& manifest,
                                          const Environment& environment, const FeatureValues& low,
                                          const FeatureValues& high) {
  std::set<const Program*> programs;
  Effort effort(rules.size());
  try {
    const Region between(manifest.features, low, high);
    const std::vector<Clause> clauses = clauses_of(rules, environment, effort);
    for (auto clause = clauses.begin(); clause != clauses.end(); ++clause) {
      if (programs.contains(clause->program)) continue;
      if (escaping_call(calls_for(*clause, between, effort), {clauses.begin(), clause}, effort)) {
        programs.insert(clause->program);
      }
    }
  } catch (const Effort::Exhausted&) {
    for (const Rule& rule : rules) {
      std::copy_if(rule.use.begin(), rule.use.end(), std::inserter(programs, programs.end()),
                   [&](const Program* program) { return environment.fits(*program); });
    }
  }
  return programs;
}

}  // namespace ingot
