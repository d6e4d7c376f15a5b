// A set of calls in which each feature ranges independently of the others.
#pragma once

#include <span>
#include <vector>

#include "runtime/route/effort.h"

namespace ingot {

class Region {
 public:
  // The calls between the two. A feature that is unknown in `low` ranges over its domain.
  Region(const Features& features, const FeatureValues& low, const FeatureValues& high);

  // Its calls that also meet the conditions.
  [[nodiscard]] Region where(const Conditions& conditions, Effort& effort) const;

  // The other members are only for a region that is not empty.
  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  [[nodiscard]] std::size_t feature_count() const { return ranges_.size(); }
  // The call in which every feature is at its least, or at its greatest.
  [[nodiscard]] FeatureValues lowest() const { return corner(&Condition::min); }
  [[nodiscard]] FeatureValues highest() const { return corner(&Condition::max); }

  // These are true only if it is certain that all of its calls, or none, meet the condition.
  [[nodiscard]] bool all_meet(const Condition& condition, Effort& effort) const;
  [[nodiscard]] bool none_meet(const Condition& condition, Effort& effort) const;

  // In rising order, a value of the feature from each class that these conditions on it tell apart.
  [[nodiscard]] std::vector<double> representatives(std::size_t feature,
                                                    std::span<const Condition* const> conditions,
                                                    Effort& effort) const;

 private:
  explicit Region(const Features& features) : features_(&features) {}

  [[nodiscard]] FeatureValues corner(double Condition::*end) const;

  const Features* features_;
  // One for each feature. Its min and max are among its values, and its list is sorted.
  Conditions ranges_;
};

}  // namespace ingot
