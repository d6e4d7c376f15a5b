#include "tools/tune/fit.h"

#include <algorithm>

#include "runtime/base/error.h"
#include "runtime/inspect/report.h"
#include "runtime/route/coverage.h"
#include "tools/tune/decision_tree.h"
#include "tools/tune/designs.h"
#include "tools/tune/shape_space.h"

namespace ingot::tune {
namespace {

// So that, of programs within the noise, the faster is taken.
constexpr double kWeightOfNoise = 1e-6;
constexpr double kRegretIfUntimed = 1;
// Routes do not pass over a library that has no kernel for a shape: the call would fail.
constexpr double kDeclined = 1e6;

Standing standing_of(const Point& point, const Program& candidate) {
  const auto found = point.standings.find(candidate.id);
  return found != point.standings.end() ? found->second : Standing{.regret = kRegretIfUntimed};
}

Standing standing_in(const Leaf& leaf, const Point& point) {
  return standing_of(point, leaf.choice_for(point));
}

// The same call from a caller that gives no hint of its rows, if routes would take that for a larger one. Not
// if they would take most of the padding for rows: such a call cannot be told from a large one.
std::optional<Timings> without_hint(Timings timings) {
  const std::optional<std::size_t> hint = batch_feature(timings.shape);
  if (!hint || timings.shape.op->manifest.features[*hint].source != Feature::Source::hint)
    return std::nullopt;
  const double rows = std::exchange(timings.shape.values[*hint], unknown_features()[*hint]);
  const double estimate = completed(timings.shape)[*hint];
  const double padded = timings.shape.values[batch_feature(timings.shape).value()];
  if (estimate < 2 * rows || estimate > padded / 2) return std::nullopt;
  timings.shape.name += " with no hint";
  return timings;
}

class Fitter {
 public:
  Fitter(const std::vector<Timings>& all, const Setting& setting, Reach reach)
      : op_(*all.front().shape.op),
        features_(op_.manifest.features),
        designs_(designs_of(op_)),
        setting_(setting),
        environment_(setting, features_),
        reach_(reach) {
    for (Design& design : designs_) {
      std::erase_if(design, [&](const Program* each) { return !may_choose(*each, all); });
    }
    for (const Timings& timings : all) {
      points_.push_back(point_of(timings));
      if (std::optional<Timings> twin = without_hint(timings)) unhinted_.push_back(std::move(*twin));
    }
    for (const Timings& timings : unhinted_) points_.push_back(point_of(timings));
    for (std::size_t i = Features::kFirstOfCall; i < features_.size(); ++i) {
      if (is_axis(features_[i])) axes_.push_back(i);
    }
    // Ratios and derived sizes of a layer come first, and so win ties: they carry over to other layers.
    std::stable_partition(axes_.begin(), axes_.end(), [&](std::size_t i) {
      const Feature& feature = features_[i];
      return feature.source == Feature::Source::derived &&
             (feature.type == Feature::Type::real || !feature.varies);
    });
  }

  [[nodiscard]] Fit run() const {
    Points all(points_.size());
    std::ranges::transform(points_, all.begin(), [](const Point& point) { return &point; });
    Fit fit{{}, std::vector<double>(points_.size())};
    for (const Leaf& leaf :
         grow_tree(all, reach_ == Reach::timed_sizes ? hull() : Conditions(), features_, axes_)) {
      fit.rules.push_back(rule_of(leaf, fmt::format("tuned_{}", fit.rules.size() + 1)));
      for (const Point* point : leaf.points) {
        fit.regret[static_cast<std::size_t>(point - points_.data())] = standing_in(leaf, *point).regret;
      }
    }
    fit.regret.resize(points_.size() - unhinted_.size());
    return fit;
  }

 private:
  [[nodiscard]] bool may_choose(const Program& candidate, const std::vector<Timings>& all) const {
    bool timed = false;
    for (const Timings& timings : all) {
      if (std::ranges::count(timings.wrong, candidate.id) != 0) return false;
      timed = timed || timings.samples.contains(candidate.id);
    }
    return timed || op_.manifest.launch || (reach_ == Reach::all_sizes && !candidate.library);
  }

  [[nodiscard]] Point point_of(const Timings& timings) const {
    Point point{&timings, completed(timings.shape), 0, timings.standings()};
    if (const auto batch = batch_feature({timings.shape.op, {}, point.values}))
      point.batch = point.values[*batch];
    if (const Program* program = choice_for(timings.shape, environment_.get()).program.program;
        program != nullptr && op_.manifest.launch) {
      point.values = op_.manifest.launch->settled_by(*program, point.values);
    }
    for (const Design& design : designs_) {
      const Program* member =
          point.members.emplace_back(member_for(design, environment_.get(), point.values));
      if (member == nullptr) {
        point.costs.push_back(kCannotRun);
      } else if (member->library && !timings.samples.contains(member->id)) {
        point.costs.push_back(kDeclined);
      } else {
        const Standing standing = standing_of(point, *member);
        point.costs.push_back(standing.regret_beyond_noise() + kWeightOfNoise * standing.regret);
      }
    }
    if (std::ranges::min(point.costs) >= kDeclined) {
      fail(ErrorCode::no_route, "no program that was right on every shape can run {}", timings.shape.name);
    }
    return point;
  }

  [[nodiscard]] bool is_axis(const Feature& feature) const {
    using enum Feature::Source;
    if (feature.source == workload || feature.source == library) return false;
    if (feature.source == hint) return feature.varies;
    // Ranks that are timed on one GPU have a part of it each, so only a ratio to that part says anything.
    if (op_.manifest.launch && feature.varies && feature.type != Feature::Type::real) return false;
    // Beside a hint of the real rows, the count with padding says little.
    for (std::size_t i = 0; i < features_.size(); ++i) {
      if (feature.source == caller && feature.varies && features_[i].source == hint && features_[i].varies)
        return false;
    }
    return true;
  }

  [[nodiscard]] Conditions hull() const {
    Conditions conditions;
    for (const std::size_t axis : axes_) {
      const Feature& feature = features_[axis];
      if (feature.type == Feature::Type::choice || feature.source == Feature::Source::derived) continue;
      const auto [low, high] =
          std::ranges::minmax_element(points_, {}, [&](const Point& point) { return point.values[axis]; });
      conditions.push_back({.feature = axis, .min = low->values[axis], .max = high->values[axis]});
    }
    return conditions;
  }

  // The rule's choice, and the fastest other one.
  [[nodiscard]] TimedShape example_of(const Leaf& leaf, const Point& point) const {
    const std::string& chosen = leaf.choice_for(point).id;
    std::vector<std::pair<std::string, Standing>> order(point.standings.begin(), point.standings.end());
    std::ranges::sort(order, {},
                      [&](const auto& each) { return each.first == chosen ? -1 : each.second.regret; });
    order.resize(std::min<std::size_t>(order.size(), 2));
    TimedShape timed{point.timings->shape.name, {}};
    for (const auto& [id, standing] : order) timed.us.emplace_back(id, rounded(standing.us, 1));
    return timed;
  }

  // Its examples are the shapes on which the rule does best and worst against the other candidates.
  [[nodiscard]] Evidence evidence_of(const Leaf& leaf) const {
    const auto lead = [&](const Point* point) {
      const auto us = example_of(leaf, *point).us;
      return us.empty() ? 0 : us.back().second / us.front().second;
    };
    const auto [worst, best] = std::ranges::minmax(leaf.points, {}, lead);
    double regret = 0;
    for (const Point* point : leaf.points) regret = std::max(regret, standing_in(leaf, *point).regret);
    Evidence evidence{
        "measured",
        fmt::format("Shapes timed: {}. At most {:.1f}% behind the best.", leaf.points.size(), 100 * regret),
        setting_.gpu,
        setting_.sm_count,
        setting_.versions,
        {example_of(leaf, *best)},
        setting_.code};
    if (worst != best) evidence.times.push_back(example_of(leaf, *worst));
    return evidence;
  }

  // Those that some call of the leaf would get. Each is tried as a rule of its own.
  [[nodiscard]] std::vector<const Program*> reachable_members(const Leaf& leaf) const {
    Rules alone;
    std::vector<std::size_t> use = leaf.use;
    // Longer rows than were timed may need a larger cluster.
    for (std::size_t design = use.back() + 1; op_.manifest.launch && design < designs_.size(); ++design)
      use.push_back(design);
    for (const std::size_t design : use) {
      for (const Program* member : designs_[design])
        alone.push_back(
            {.id = member->id, .file = {}, .conditions = leaf.conditions, .use = {member}, .evidence = {}});
    }
    const std::vector<Problem> dead = find_dead_rules(alone, op_.manifest);
    std::vector<const Program*> members;
    for (const Rule& rule : alone) {
      if (std::ranges::count(dead, rule.id, &Problem::rule) == 0) members.push_back(rule.use.front());
    }
    return members;
  }

  [[nodiscard]] Rule rule_of(const Leaf& leaf, std::string id) const {
    Rule rule{.id = std::move(id),
              .file = {},
              .conditions = leaf.conditions,
              .use = reachable_members(leaf),
              .evidence = evidence_of(leaf)};
    rule.variants = rule.use.size() > 1;
    // A rule that matches a call of a type that it has no program for would count as a fallback.
    for (const std::size_t axis : axes_) {
      if (features_[axis].type != Feature::Type::choice) continue;
      narrow(condition_on(rule.conditions, axis), features_[axis], [&](double value) {
        return std::ranges::any_of(rule.use, [&](const Program* program) {
          return std::ranges::all_of(program->limits, [&](const Condition& limit) {
            return limit.feature != axis || limit.holds(value);
          });
        });
      });
    }
    // A back end that was pinned has not been compared with the others.
    if (const std::optional<std::size_t> backend = op_.manifest.backend_feature) {
      narrow(condition_on(rule.conditions, *backend), features_[*backend], [&](double value) {
        const bool own = features_[*backend].format(value) == "ingot";
        return std::ranges::any_of(leaf.points, [&](const Point* point) {
          return point->values[*backend] == value || (own && point->values[*backend] == 0);
        });
      });
    }
    std::erase_if(rule.conditions, [&](const Condition& c) {
      return !c.in.empty() && c.in.size() == features_[c.feature].choices.size();
    });
    for (Condition& c : rule.conditions) {
      if (c.min == c.max) c = {.feature = c.feature, .in = {c.min}};
    }
    rule.conditions.push_back(
        {.feature = Features::kDevice, .in = {static_cast<double>(setting_.architecture)}});
    std::ranges::sort(rule.conditions, {}, &Condition::feature);
    return rule;
  }

  const Operator& op_;
  const Features& features_;
  std::vector<Design> designs_;
  const Setting& setting_;
  RecordedEnvironment environment_;
  Reach reach_;
  std::vector<Timings> unhinted_;
  std::vector<Point> points_;  // of the given shapes, then of those
  std::vector<std::size_t> axes_;
};

}  // namespace

Fit fit_rules(const std::vector<Timings>& timings, const Setting& setting, Reach reach) {
  return Fitter(timings, setting, reach).run();
}

}  // namespace ingot::tune
