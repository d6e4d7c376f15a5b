// Divides timed shapes into boxes, each of which one design serves well.
#pragma once

#include <functional>

#include "tools/tune/timings.h"

namespace ingot::tune {

constexpr double kCannotRun = std::numeric_limits<double>::infinity();

struct Point {
  const Timings* timings;
  FeatureValues values;
  double batch = 0;
  std::map<std::string, Standing> standings;
  std::vector<const Program*> members{};  // by design; null if none can run it
  std::vector<double> costs{};            // likewise: regret beyond the noise, or kCannotRun
};

using Points = std::vector<const Point*>;

struct Leaf {
  Points points;
  Conditions conditions;
  std::vector<std::size_t> use{};  // designs
  double cost = 0;

  [[nodiscard]] const Program& choice_for(const Point& point) const;
};

// The leaves, in order along the axes, which are features. Of axes that divide equally well the first is
// taken.
std::vector<Leaf> grow_tree(const Points& points, const Conditions& bounds, const Features& features,
                            const std::vector<std::size_t>& axes);

// Added, if there is none yet.
Condition& condition_on(Conditions& conditions, std::size_t feature);

// To those of the values of a choice that are `allowed`.
void narrow(Condition& condition, const Feature& feature, const std::function<bool(double)>& allowed);

}  // namespace ingot::tune
