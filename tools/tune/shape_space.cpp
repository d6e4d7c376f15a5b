#include "tools/tune/shape_space.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/base/error.h"
#include "runtime/engine/engine.h"

namespace ingot::tune {
namespace {

using Source = Feature::Source;

bool is_given_size(const Shape& shape, const Feature& feature) {
  return feature.type == Feature::Type::integer && !std::isnan(shape.values[feature.domain.feature]);
}

bool is_legal(const Shape& shape) {
  try {
    completed(shape);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// A batch may have to be a multiple of another size, as the masked layout's is of the groups.
Axis on_legal_steps(const Shape& from, Axis axis) {
  const auto can_step = [&](double step) {
    return moved(from, axis.feature, from.values[axis.feature] + step);
  };
  if (axis.step != 1 || can_step(1) || can_step(-1)) return axis;
  double least = kUnknown;
  for (const std::size_t feature : movable_features(from)) {
    if (from.values[feature] > 1 && can_step(from.values[feature]))
      least = std::fmin(least, from.values[feature]);
  }
  if (std::isnan(least)) return axis;
  axis.step = static_cast<std::int64_t>(least);
  axis.low = (axis.low + axis.step - 1) / axis.step * axis.step;
  axis.high = std::max(axis.high / axis.step * axis.step, axis.low);
  return axis;
}

class Walker {
 public:
  Walker(const Shape& from, const Axis& axis, const Environment& environment)
      : from_(from), axis_(axis), environment_(environment) {}

  std::vector<Stretch> run() {
    stretches_ = {{axis_.low, axis_.low, at(axis_.low)}};
    while (stretches_.back().last < axis_.high) {
      const std::int64_t last = stretches_.back().last;
      const std::int64_t next = std::min(last + std::max(on_grid(last / 5), axis_.step), axis_.high);
      extend_to(next, at(next));
    }
    return stretches_;
  }

 private:
  [[nodiscard]] std::int64_t on_grid(std::int64_t value) const { return value / axis_.step * axis_.step; }

  [[nodiscard]] Choice at(std::int64_t value) const {
    const std::optional<Shape> shape = moved(from_, axis_.feature, static_cast<double>(value));
    return shape ? choice_for(*shape, environment_) : Choice{};
  }

  void extend_to(std::int64_t value, const Choice& choice) {
    Stretch& latest = stretches_.back();
    if (choice.same_rules(latest.choice) && choice.id() == latest.choice.id()) {
      latest.last = value;
    } else if (value - latest.last <= axis_.step) {
      stretches_.push_back({value, value, choice});
    } else {
      const std::int64_t middle = on_grid(std::midpoint(latest.last, value));
      extend_to(middle, at(middle));
      extend_to(value, choice);
    }
  }

  const Shape& from_;
  Axis axis_;
  const Environment& environment_;
  std::vector<Stretch> stretches_;
};

struct Crossing {
  double distance;  // from the given shape, in doublings
  std::array<Shape, 2> sides;
};

// Text, so that the order is the same on every run.
std::string name_of_crossing(const Shape& shape, std::size_t feature, const Choice& below,
                             const Choice& above) {
  Strings parts = {shape.op->manifest.op, shape.op->manifest.features[feature].name};
  for (const Route& side : {below.program, above.program, below.launch, above.launch}) {
    if (side.rule != nullptr) parts.push_back(side.rule->file + ":" + side.rule->id);
  }
  return join(parts);
}

}  // namespace

std::string words_of(const Shape& shape) { return shape.op->manifest.features.describe(shape.values); }

std::string Choice::id() const {
  if (program.program == nullptr) return "none";
  return launch.program == nullptr ? program.program->id
                                   : program.program->id + kShapeMark + launch.program->id;
}

bool Choice::same_rules(const Choice& other) const {
  return program.rule == other.program.rule && launch.rule == other.launch.rule;
}

Choice choice_for(const Shape& shape, const Environment& environment) {
  const Operator& op = *shape.op;
  FeatureValues values = completed(shape);
  environment.describe_in(values);
  Choice choice{route(op.rules, op.manifest.features, environment, values), {}};
  if (choice.program.program != nullptr && op.manifest.launch) {
    choice.launch = route_launch(op, *choice.program.program, environment, values);
  }
  return choice;
}

std::optional<std::size_t> batch_feature(const Shape& shape) {
  const Features& features = shape.op->manifest.features;
  for (const Source source : {Source::hint, Source::caller}) {
    for (std::size_t i = Features::kFirstOfCall; i < features.size(); ++i) {
      if (features[i].varies && features[i].source == source && is_given_size(shape, features[i])) return i;
    }
  }
  return std::nullopt;
}

std::vector<std::size_t> movable_features(const Shape& shape) {
  const Features& features = shape.op->manifest.features;
  std::vector<std::size_t> movable;
  if (const auto batch = batch_feature(shape)) movable.push_back(*batch);
  for (std::size_t i = Features::kFirstOfCall; i < features.size(); ++i) {
    // One with a default is a setting, such as a pattern, and not a size.
    const bool size = features[i].source == Source::caller && !features[i].default_value;
    if (size && !features[i].varies && is_given_size(shape, features[i])) movable.push_back(i);
  }
  return movable;
}

std::optional<Shape> moved(const Shape& shape, std::size_t feature, double value) {
  const Features& features = shape.op->manifest.features;
  Shape alone = shape;
  alone.values[feature] = value;
  Shape padded = alone;
  for (std::size_t i = Features::kFirstOfCall; i < features.size(); ++i) {
    const bool follows = features[feature].source == Source::hint && features[i].source == Source::caller;
    if (follows && features[i].varies) padded.values[i] += value - shape.values[feature];
  }
  for (Shape* candidate : {&padded, &alone}) {
    // A hint beyond the rows that there are would be cut down.
    if (!is_legal(*candidate) || completed(*candidate)[feature] != value) continue;
    candidate->name = words_of(*candidate);
    return *candidate;
  }
  return std::nullopt;
}

Axis axis_spanning(const std::vector<Shape>& shapes, const Operator& op, std::size_t feature) {
  std::set<std::int64_t> values;
  for (const Shape& shape : shapes) {
    if (shape.op == &op && shape.values[feature] >= 1)
      values.insert(static_cast<std::int64_t>(shape.values[feature]));
  }
  if (values.empty()) return {feature};
  const auto gcd = [](std::int64_t x, std::int64_t y) { return std::gcd(x, y); };
  const std::int64_t step = std::accumulate(values.begin(), values.end(), std::int64_t{0}, gcd);
  return {feature, *values.begin(), *values.rbegin(), op.manifest.features[feature].varies ? 1 : step};
}

std::vector<Stretch> walk(const Shape& from, const Axis& axis, const Environment& environment) {
  return Walker(from, on_legal_steps(from, axis), environment).run();
}

std::vector<Shape> boundary_shapes(const std::vector<Shape>& shapes, const Environment& environment) {
  std::map<std::string, Crossing> nearest;
  std::map<std::pair<const Operator*, std::size_t>, Axis> axes;
  for (const Shape& shape : shapes) {
    for (const std::size_t feature : movable_features(shape)) {
      const auto [axis, is_new] = axes.try_emplace({shape.op, feature});
      if (is_new) axis->second = axis_spanning(shapes, *shape.op, feature);
      const std::vector<Stretch> stretches = walk(shape, axis->second, environment);
      for (std::size_t i = 1; i < stretches.size(); ++i) {
        const Stretch& below = stretches[i - 1];
        const Stretch& above = stretches[i];
        const auto before = moved(shape, feature, static_cast<double>(below.last));
        const auto after = moved(shape, feature, static_cast<double>(above.first));
        if (!before || !after || below.choice.same_rules(above.choice)) continue;
        const Crossing crossing{std::abs(std::log2(after->values[feature] / shape.values[feature])),
                                {*before, *after}};
        Crossing& known =
            nearest.try_emplace(name_of_crossing(shape, feature, below.choice, above.choice), crossing)
                .first->second;
        if (crossing.distance < known.distance) known = crossing;
      }
    }
  }
  const auto key_of = [](const Shape& shape) { return shape.op->manifest.op + " " + words_of(shape); };
  std::set<std::string> seen;
  for (const Shape& shape : shapes) seen.insert(key_of(shape));
  std::vector<Shape> sides;
  for (const auto& [name, crossing] : nearest) {
    for (const Shape& side : crossing.sides) {
      if (seen.insert(key_of(side)).second) sides.push_back(side);
    }
  }
  return sides;
}

}  // namespace ingot::tune
