#include "runtime/route/call_search.h"

#include <algorithm>
#include <set>

namespace ingot {
namespace {

bool is_taken(const FeatureValues& call, std::span<const Clause> clauses, Effort& effort) {
  const auto all_hold = [&](const Conditions& conditions) {
    return std::all_of(conditions.begin(), conditions.end(),
                       [&](const Condition& c) { return effort.holds(c, call[c.feature]); });
  };
  for (std::size_t index = 0; index < clauses.size(); ++index) {
    if (!all_hold(clauses[index].rule->conditions)) {
      index += clauses[index].later_in_rule;
    } else if (all_hold(clauses[index].program->limits)) {
      return true;
    }
  }
  return false;
}

// Gives the features their values one by one, keeping track of the clauses that may still take the call.
class DepthFirstSearch {
 public:
  DepthFirstSearch(const Region& region, Effort& effort) : region_(region), effort_(effort) {}

  std::optional<FeatureValues> escape(std::span<const Clause> clauses) {
    const auto rules_out = [&](const Conditions& conditions) {
      return std::any_of(conditions.begin(), conditions.end(),
                         [&](const Condition& c) { return region_.none_meet(c, effort_); });
    };
    for (std::size_t index = 0; index < clauses.size(); ++index) {
      const Clause& clause = clauses[index];
      if (rules_out(clause.rule->conditions)) {
        index += clause.later_in_rule;
      } else if (!rules_out(clause.program->limits) && add_rival(clause).features_tested == 0) {
        return std::nullopt;
      }
    }
    Rivals all;
    for (const Rival& rival : rivals_) all.push_back(&rival);
    return complete_from(0, all) ? std::optional(call_) : std::nullopt;
  }

 private:
  // A clause, with only the conditions that some call of the region may fail.
  struct Rival {
    std::vector<const Condition*> conditions;
    std::size_t features_tested = 0;  // it has none on this feature or later ones
  };
  using Rivals = std::vector<const Rival*>;

  // What remembering a state costs, besides its rivals. This also bounds the memory.
  static constexpr std::size_t kStateSteps = 64;

  const Rival& add_rival(const Clause& clause) {
    effort_.spend(kStateSteps);
    Rival& rival = rivals_.emplace_back();
    for (const Conditions* conditions : {&clause.rule->conditions, &clause.program->limits}) {
      for (const Condition& condition : *conditions) {
        if (region_.all_meet(condition, effort_)) continue;
        rival.conditions.push_back(&condition);
        rival.features_tested = std::max(rival.features_tested, condition.feature + 1);
      }
    }
    return rival;
  }

  // Null if one of them now takes the call, whatever the later features are.
  std::optional<Rivals> survivors(const Rivals& rivals, std::size_t feature, double value) {
    Rivals left;
    for (const Rival* rival : rivals) {
      effort_.spend(1);
      const auto holds = [&](const Condition* c) {
        return c->feature != feature || effort_.holds(*c, value);
      };
      if (!std::all_of(rival->conditions.begin(), rival->conditions.end(), holds)) continue;
      if (rival->features_tested <= feature + 1) return std::nullopt;
      left.push_back(rival);
    }
    return left;
  }

  // Whether this feature and the later ones have values that escape the rivals. If so, the call has them.
  bool complete_from(std::size_t feature, const Rivals& rivals) {
    if (rivals.empty()) return true;
    std::vector<const Condition*> tests;
    for (const Rival* rival : rivals) {
      std::copy_if(rival->conditions.begin(), rival->conditions.end(), std::back_inserter(tests),
                   [&](const Condition* c) { return c->feature == feature; });
    }
    for (const double value : region_.representatives(feature, tests, effort_)) {
      std::optional<Rivals> left = survivors(rivals, feature, value);
      if (!left) continue;
      const auto [state, is_new] = tried_[feature].insert(std::move(*left));
      if (!is_new) continue;
      effort_.spend(kStateSteps + 4 * state->size());
      if (complete_from(feature + 1, *state)) {
        call_[feature] = value;
        return true;
      }
    }
    return false;
  }

  const Region& region_;
  Effort& effort_;
  FeatureValues call_ = region_.lowest();
  std::vector<Rival> rivals_;
  // After each feature. Paths that leave the same rivals have the same future.
  std::array<std::set<Rivals>, kMaxFeatures> tried_;
};

}  // namespace

std::vector<Clause> clauses_of(std::span<const Rule> rules, const Environment& environment, Effort& effort) {
  std::vector<Clause> clauses;
  for (const Rule& rule : rules) {
    effort.spend(rule.use.size());
    const auto fits = [&](const Program* program) { return environment.fits(*program); };
    auto left = static_cast<std::size_t>(std::count_if(rule.use.begin(), rule.use.end(), fits));
    for (const Program* program : rule.use) {
      if (fits(program)) clauses.push_back({&rule, program, --left});
    }
  }
  return clauses;
}

std::optional<FeatureValues> lowest_escaping_call(const Region& region, std::span<const Clause> clauses,
                                                  Effort& effort) {
  return region.empty() ? std::nullopt : DepthFirstSearch(region, effort).escape(clauses);
}

std::optional<FeatureValues> escaping_call(const Region& region, std::span<const Clause> clauses,
                                           Effort& effort) {
  if (region.empty()) return std::nullopt;
  // Rules are mostly disjoint, or nested with the narrowest first. Either way a corner escapes.
  for (const FeatureValues& corner : {region.highest(), region.lowest()}) {
    if (!is_taken(corner, clauses, effort)) return corner;
  }
  return lowest_escaping_call(region, clauses, effort);
}

}  // namespace ingot
