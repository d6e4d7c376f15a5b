#include "runtime/route/region.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace ingot {
namespace {

// Doubles hold every whole number up to twice this. The search for multiples goes no further.
constexpr double kLargestMultiple = 0x1p52;
// What copying a range, or sorting or storing a value, costs.
constexpr std::size_t kHandlingSteps = 8;

std::int64_t whole(double value) { return static_cast<std::int64_t>(value); }

// As a double, since it may be too large for an integer.
double common_multiple(std::int64_t left, std::int64_t right) {
  const std::int64_t factor = right / std::gcd(left, right);
  return static_cast<double>(left) * static_cast<double>(factor);
}

// Moves the bounds in to values of the range. False if it has none.
bool tighten(Condition& range) {
  if (!range.in.empty()) {
    std::sort(range.in.begin(), range.in.end());
    range.min = range.in.front();
    range.max = range.in.back();
  } else if (range.multiple_of != 0) {
    range.min = std::ceil(range.min / range.multiple_of) * range.multiple_of + 0.0;  // never -0
    range.max = std::floor(range.max / range.multiple_of) * range.multiple_of;
  }
  return range.min <= range.max;
}

// False if no value is left.
bool narrow(Condition& range, const Condition& by, Effort& effort) {
  if (!range.in.empty() || !by.in.empty()) {
    std::vector<double> values = range.in.empty() ? by.in : range.in;
    effort.spend(kHandlingSteps * values.size());
    std::erase_if(values,
                  [&](double value) { return !effort.holds(range, value) || !effort.holds(by, value); });
    range.in = std::move(values);
    return !range.in.empty() && tighten(range);
  }
  range.min = std::max({range.min, by.min, by.library ? kAbsent + 1 : by.min});
  range.max = std::min(range.max, by.max);
  if (by.multiple_of != 0) {
    const double step =
        common_multiple(std::max<std::int64_t>(whole(range.multiple_of), 1), whole(by.multiple_of));
    if (step <= kLargestMultiple) {
      range.multiple_of = step;
    } else if (range.holds(0)) {
      range.in = {0};
    } else {
      return false;
    }
  }
  return tighten(range);
}

// Every least common multiple of the range's step and some of the moduli that has a multiple in the range.
std::set<std::int64_t> common_multiples(const std::set<std::int64_t>& moduli, const Condition& range,
                                        Effort& effort) {
  const double limit = std::min(std::max(-range.min, range.max), kLargestMultiple);
  std::set<std::int64_t> multiples = {std::max<std::int64_t>(whole(range.multiple_of), 1)};
  for (const std::int64_t modulus : moduli) {
    effort.spend(4 * kHandlingSteps * multiples.size());
    for (const std::int64_t known : std::vector(multiples.begin(), multiples.end())) {
      const double multiple = common_multiple(known, modulus);
      if (multiple <= limit) multiples.insert(whole(multiple));
    }
  }
  return multiples;
}

// The first whole number strictly between the bounds that `step` divides, but no modulus that does not
// divide `step` does.
std::optional<double> first_multiple(std::int64_t step, const std::set<std::int64_t>& moduli, double above,
                                     double below, Effort& effort) {
  above = std::clamp(above, -kLargestMultiple, kLargestMultiple);
  below = std::min(below, kLargestMultiple);
  effort.spend(kHandlingSteps);
  const std::int64_t first = whole(std::floor(above / static_cast<double>(step))) + 1;
  for (std::int64_t value = first * step; static_cast<double>(value) < below; value += step) {
    effort.spend(1 + moduli.size());
    const auto divides_only_value = [&](std::int64_t modulus) {
      return value % modulus == 0 && step % modulus != 0;
    };
    if (std::none_of(moduli.begin(), moduli.end(), divides_only_value)) return static_cast<double>(value);
  }
  return std::nullopt;
}

void sort_distinct(std::vector<double>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

Region::Region(const Features& features, const FeatureValues& low, const FeatureValues& high)
    : features_(&features) {
  for (std::size_t feature = 0; feature < features.size(); ++feature) {
    Condition& range = ranges_.emplace_back(features[feature].domain);
    if (!std::isnan(low[feature])) {
      range.min = low[feature];
      range.max = high[feature];
    }
    if (!tighten(range)) {
      ranges_.clear();
      return;
    }
  }
}

Region Region::where(const Conditions& conditions, Effort& effort) const {
  const auto rules_out = [&](const Condition& condition) { return none_meet(condition, effort); };
  if (empty() || std::any_of(conditions.begin(), conditions.end(), rules_out)) return Region(*features_);
  for (const Condition& range : ranges_) effort.spend(kHandlingSteps + range.in.size());
  Region part = *this;
  for (const Condition& condition : conditions) {
    if (!narrow(part.ranges_[condition.feature], condition, effort)) return Region(*features_);
  }
  return part;
}

FeatureValues Region::corner(double Condition::*end) const {
  FeatureValues call = unknown_features();
  for (const Condition& range : ranges_) call[range.feature] = range.*end;
  return call;
}

bool Region::all_meet(const Condition& condition, Effort& effort) const {
  const Condition& range = ranges_[condition.feature];
  const auto holds = [&](double value) { return effort.holds(condition, value); };
  if (!range.in.empty()) return std::all_of(range.in.begin(), range.in.end(), holds);
  if (!holds(range.min) || !holds(range.max)) return false;
  const bool in_step = condition.multiple_of == 0 ||
                       (range.multiple_of != 0 && std::fmod(range.multiple_of, condition.multiple_of) == 0);
  return range.min == range.max || (condition.in.empty() && in_step);
}

bool Region::none_meet(const Condition& condition, Effort& effort) const {
  const Condition& range = ranges_[condition.feature];
  effort.spend(1);
  if (condition.max < range.min || condition.min > range.max) return true;
  return !condition.in.empty() && std::none_of(condition.in.begin(), condition.in.end(),
                                               [&](double value) { return effort.holds(range, value); });
}

std::vector<double> Region::representatives(std::size_t feature, std::span<const Condition* const> conditions,
                                            Effort& effort) const {
  const Condition& range = ranges_[feature];
  if (conditions.empty()) return {range.min};
  if (!range.in.empty()) return range.in;

  std::vector<double> cuts = {range.min, range.max, 0};  // everything divides 0
  std::set<std::int64_t> moduli;
  for (const Condition* condition : conditions) {
    effort.spend(kHandlingSteps * (1 + condition->in.size()));
    cuts.insert(cuts.end(), {condition->min, condition->max});
    cuts.insert(cuts.end(), condition->in.begin(), condition->in.end());
    if (condition->multiple_of != 0) moduli.insert(whole(condition->multiple_of));
  }
  std::erase_if(cuts, [&](double cut) { return cut < range.min || cut > range.max; });
  sort_distinct(cuts);

  std::vector<double> values = cuts;
  const bool continuous = (*features_)[feature].type == Feature::Type::real && range.multiple_of == 0;
  const std::set<std::int64_t> steps = common_multiples(moduli, range, effort);
  for (std::size_t above = 1; above < cuts.size(); ++above) {
    if (continuous) {
      values.push_back(std::midpoint(cuts[above - 1], cuts[above]));
      continue;
    }
    for (const std::int64_t step : steps) {
      if (const auto value = first_multiple(step, moduli, cuts[above - 1], cuts[above], effort)) {
        values.push_back(*value);
      }
    }
  }
  std::erase_if(values, [&](double value) { return !range.holds(value); });
  sort_distinct(values);
  return values;
}

}  // namespace ingot
