#include "tools/tune/decision_tree.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

namespace ingot::tune {
namespace {

constexpr double kRounding = 1e-6;

// A rule must win back this much regret beyond the noise, summed over the shapes. Among many shapes that is
// a share of their mean, since chance gains grow in number too. They shrink where a regret is a mean over
// several expert loads.
double price_of_rule(const Points& points) {
  std::size_t loads = 1;
  for (const Point* point : points) {
    for (const auto& [id, samples] : point->timings->samples) loads = std::max(loads, samples.size());
  }
  return std::max(0.02, 8e-5 * static_cast<double>(points.size()) / std::sqrt(static_cast<double>(loads)));
}

// A call takes the first of `use` that can run it. So each next one is that which does best on those left.
Leaf leaf_of(const Points& points, const Conditions& conditions) {
  Leaf leaf{points, conditions};
  for (Points left = points; !left.empty();) {
    struct Offer {
      double mean = kCannotRun;
      double total = 0;
      std::size_t design = 0;
    } best;
    for (std::size_t design = 0; design < left.front()->costs.size(); ++design) {
      double total = 0;
      int count = 0;
      for (const Point* point : left) {
        if (point->costs[design] == kCannotRun) continue;
        total += point->costs[design];
        ++count;
      }
      if (count > 0 && total / count < best.mean) best = {total / count, total, design};
    }
    leaf.use.push_back(best.design);
    leaf.cost += best.total;
    std::erase_if(left, [&](const Point* point) { return point->costs[best.design] != kCannotRun; });
  }
  return leaf;
}

// The last value of the lower side: the roundest number near the geometric middle, in binary since tiles are.
double cut_between(const Feature& feature, double below, double above) {
  const bool whole = feature.type == Feature::Type::integer;
  const double middle = below > 0 ? std::sqrt(below * above) : above / 2;
  // A tile that holds 16 rows does not hold 17, so a power of two ends its side.
  if (whole && feature.varies && std::has_single_bit(static_cast<std::uint64_t>(below)) && above <= 2 * below)
    return below;
  // Rounding can leave no room between two real numbers.
  if (!whole && above - below < 4 * kRounding * above) return below;
  // Between close values, roundness matters more than the middle.
  const double slack = above < 1.25 * below ? above / middle : std::min(std::sqrt(above / middle), 1.5);
  for (double unit = std::exp2(std::ceil(std::log2(above)));; unit /= 2) {
    const double cut = std::round(middle / unit) * unit;
    if (whole && unit <= 1) return std::clamp(std::floor(middle), below, above - 1);
    if (cut > middle / slack * (1 - kRounding) && cut < middle * slack * (1 - kRounding)) return cut;
  }
}

// What a division is to make least on its two sides. The costs' variance finds borders that pay only after a
// further division, where the cost itself is blind; but it also finds changes among the losers.
enum class Criterion { cost, variance };

// Each design's costs over some points, summed.
class Totals {
 public:
  Totals(std::size_t designs, Criterion criterion)
      : criterion_(criterion), sums_(designs), counts_(designs) {}

  // A weight of -1 takes them away.
  void add(const Points& points, double weight = 1) {
    // How badly a design loses says little about where it wins.
    const double most = criterion_ == Criterion::variance ? 0.3 : kCannotRun;
    points_ += weight * static_cast<double>(points.size());
    for (const Point* point : points) {
      for (std::size_t design = 0; design < sums_.size(); ++design) {
        if (point->costs[design] == kCannotRun) continue;
        sums_[design] += weight * std::min(point->costs[design], most);
        counts_[design] += weight;
      }
    }
  }

  // For the variance, less the sum of squares, which no division changes.
  [[nodiscard]] double score() const {
    double least_mean = kCannotRun;
    double explained = 0;
    for (std::size_t design = 0; design < sums_.size(); ++design) {
      if (counts_[design] == 0) continue;
      least_mean = std::min(least_mean, sums_[design] / counts_[design]);
      explained += sums_[design] * sums_[design] / counts_[design];
    }
    return criterion_ == Criterion::cost ? least_mean * points_ : -explained;
  }

 private:
  Criterion criterion_;
  double points_ = 0;
  std::vector<double> sums_;
  std::vector<double> counts_;
};

struct Division {
  std::size_t axis = 0;
  double value = 0;  // the one value of a choice on the lower side, or else its last
  double score = kCannotRun;
};

// From the least to the greatest value of a size at which a batch near the largest was timed. A part of the
// layers outside that would lend what wins on its small batches to far larger ones.
std::pair<double, double> span_of_large_batches(const Points& points, std::size_t axis) {
  constexpr double kNear = 4;
  const double largest = std::ranges::max(points, {}, &Point::batch)->batch;
  std::pair span{kCannotRun, -kCannotRun};
  for (const Point* point : points) {
    if (point->batch * kNear < largest) continue;
    span = {std::min(span.first, point->values[axis]), std::max(span.second, point->values[axis])};
  }
  return span;
}

// A design's times for one data type serve the others, but say little of a form of it in other clusters, as
// with SwiGLU. So a division by a choice must not leave one side with only some of the other's forms.
bool leaves_forms_untimed(const Points& points, std::size_t axis, double value) {
  std::array<std::set<std::pair<std::size_t, int>>, 2> sides;
  for (const Point* point : points) {
    for (std::size_t design = 0; design < point->members.size(); ++design) {
      const Program* member = point->members[design];
      if (member != nullptr && !member->builds.empty())
        sides.at(point->values[axis] == value).emplace(design, member->builds.front().cluster);
    }
  }
  const auto has_other_form = [](const auto& more, const auto& fewer) {
    return std::ranges::includes(more, fewer) && std::ranges::any_of(more, [&](const auto& form) {
             return !fewer.contains(form) &&
                    std::ranges::count(fewer, form.first, &std::pair<std::size_t, int>::first) != 0;
           });
  };
  return has_other_form(sides[0], sides[1]) || has_other_form(sides[1], sides[0]);
}

Division best_along(const Points& points, std::size_t axis, const Feature& feature, Criterion criterion) {
  std::map<double, Points> by_value;
  for (const Point* point : points) by_value[point->values[axis]].push_back(point);
  const bool choice = feature.type == Feature::Type::choice;
  Totals lower(points.front()->costs.size(), criterion);
  Totals upper = lower;
  upper.add(points);
  const auto [first, last] = span_of_large_batches(points, axis);
  Division best;
  for (auto each = by_value.begin(); each != by_value.end() && by_value.size() > 1; ++each) {
    if (!choice && std::next(each) == by_value.end()) break;
    lower.add(each->second);
    upper.add(each->second, -1);
    const bool safe = choice ? !leaves_forms_untimed(points, axis, each->first)
                             : feature.varies || (first <= each->first && each->first < last);
    if (const double score = lower.score() + upper.score(); safe && score < best.score) {
      best = {axis, choice ? each->first : cut_between(feature, each->first, std::next(each)->first), score};
    }
    if (choice) {
      lower.add(each->second, -1);
      upper.add(each->second);
    }
  }
  return best;
}

std::array<Leaf, 2> halves_of(const Leaf& whole, const Division& division, const Feature& feature) {
  std::array bounds = {whole.conditions, whole.conditions};
  Condition& lower = condition_on(bounds[0], division.axis);
  Condition& upper = condition_on(bounds[1], division.axis);
  if (feature.type == Feature::Type::choice) {
    narrow(lower, feature, [&](double each) { return each == division.value; });
    narrow(upper, feature, [&](double each) { return each != division.value; });
  } else {
    lower.max = division.value;
    upper.min = feature.type == Feature::Type::integer ? division.value + 1 : division.value;
  }
  std::array<Points, 2> sides;
  for (const Point* point : whole.points)
    sides.at(!lower.holds(point->values[division.axis])).push_back(point);
  return {leaf_of(sides[0], bounds[0]), leaf_of(sides[1], bounds[1])};
}

// The box that is just these two, if there is one. `lower` is the earlier leaf's.
std::optional<Conditions> union_of(Conditions lower, Conditions upper, const Features& features) {
  for (const Condition& each : Conditions(lower)) condition_on(upper, each.feature);
  int differences = 0;
  for (const Condition& second : upper) {
    Condition& first = condition_on(lower, second.feature);
    if (first.min == second.min && first.max == second.max && first.in == second.in) continue;
    ++differences;
    const Feature::Type type = features[second.feature].type;
    if (type == Feature::Type::choice) {
      first.in.insert(first.in.end(), second.in.begin(), second.in.end());
      std::ranges::sort(first.in);
    } else if (second.min == first.max + (type == Feature::Type::integer ? 1 : 0)) {
      first.max = second.max;
    } else {
      return std::nullopt;
    }
  }
  std::erase_if(lower, [&](const Condition& each) {
    return each.in.empty() ? each.min == Condition().min && each.max == Condition().max
                           : each.in.size() == features[each.feature].choices.size();
  });
  return differences == 1 ? std::optional(lower) : std::nullopt;
}

struct Grower {
  const Features& features;
  const std::vector<std::size_t>& axes;
  double price;

  [[nodiscard]] double cost_of(const std::vector<Leaf>& leaves) const {
    return std::accumulate(leaves.begin(), leaves.end(), 0.0,
                           [&](double sum, const Leaf& leaf) { return sum + leaf.cost + price; });
  }

  // With no criterion, each division is by the one that would give the better tree from there on. It divides
  // even where that gains nothing, since a later division may, and then keeps what paid.
  [[nodiscard]] std::vector<Leaf> grow(const Leaf& whole, std::optional<Criterion> fixed = {}) const {
    if (whole.cost <= price) return {whole};
    const Criterion criterion = fixed ? *fixed : better_criterion(whole);
    Division best;
    for (const std::size_t axis : axes) {
      const Division division = best_along(whole.points, axis, features[axis], criterion);
      if (division.score < best.score - kRounding) best = division;
    }
    if (best.score == kCannotRun) return {whole};
    std::vector<Leaf> leaves;
    for (const Leaf& half : halves_of(whole, best, features[best.axis]))
      std::ranges::move(grow(half, fixed), std::back_inserter(leaves));
    return cost_of(leaves) < whole.cost + price ? leaves : std::vector{whole};
  }

  // Neighbours from different branches may be worth no more apart. False if no two are.
  bool join_two(std::vector<Leaf>& leaves) const {
    for (auto first = leaves.begin(); first != leaves.end(); ++first) {
      for (auto second = std::next(first); second != leaves.end(); ++second) {
        const std::optional<Conditions> box = union_of(first->conditions, second->conditions, features);
        if (!box) continue;
        Points points = first->points;
        points.insert(points.end(), second->points.begin(), second->points.end());
        const Leaf joined = leaf_of(points, *box);
        if (joined.cost > first->cost + second->cost + price) continue;
        *first = joined;
        leaves.erase(second);
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] Criterion better_criterion(const Leaf& whole) const {
    return cost_of(grow(whole, Criterion::variance)) < cost_of(grow(whole, Criterion::cost)) - kRounding
               ? Criterion::variance
               : Criterion::cost;
  }
};

}  // namespace

const Program& Leaf::choice_for(const Point& point) const {
  return *point
              .members[*std::ranges::find_if(use, [&](std::size_t design) { return point.members[design]; })];
}

std::vector<Leaf> grow_tree(const Points& points, const Conditions& bounds, const Features& features,
                            const std::vector<std::size_t>& axes) {
  const Grower grower{features, axes, price_of_rule(points)};
  std::vector<Leaf> leaves = grower.grow(leaf_of(points, bounds));
  while (grower.join_two(leaves)) {
  }
  return leaves;
}

Condition& condition_on(Conditions& conditions, std::size_t feature) {
  const auto found = std::ranges::find(conditions, feature, &Condition::feature);
  return found != conditions.end() ? *found : conditions.emplace_back(Condition{.feature = feature});
}

void narrow(Condition& condition, const Feature& feature, const std::function<bool(double)>& allowed) {
  if (condition.in.empty()) {
    condition.in.resize(feature.choices.size());
    std::iota(condition.in.begin(), condition.in.end(), 0.0);
  }
  std::erase_if(condition.in, std::not_fn(allowed));
}

}  // namespace ingot::tune
