// Moving about among an operator's shapes, and finding where its routes change.
#pragma once

#include "runtime/inspect/shape_file.h"

namespace ingot::tune {

// Of the features that it gives, such as "m=16 n=4096".
std::string words_of(const Shape& shape);

struct Choice {
  Route program;  // null if the shape is illegal, or nothing can run it
  Route launch;   // if the operator has launch rules

  // As a pin, or else "none".
  [[nodiscard]] std::string id() const;
  [[nodiscard]] bool same_rules(const Choice& other) const;
};

Choice choice_for(const Shape& shape, const Environment& environment);

// The feature that counts a call's rows or tokens, if there is one: a hint if the shape gives it.
std::optional<std::size_t> batch_feature(const Shape& shape);

// That, and then the whole numbers that describe the layer.
std::vector<std::size_t> movable_features(const Shape& shape);

// With one feature changed; nothing if that is illegal. Padding stays as it was when a hint of the rows
// moves.
std::optional<Shape> moved(const Shape& shape, std::size_t feature, double value);

// The multiples of `step` from `low` to `high`.
struct Axis {
  std::size_t feature = 0;
  std::int64_t low = 1;
  std::int64_t high = 1;
  std::int64_t step = 1;
};

// From the least to the greatest value that the operator's shapes give, in steps that divide them all.
Axis axis_spanning(const std::vector<Shape>& shapes, const Operator& op, std::size_t feature);

// Values that have one choice, by one rule.
struct Stretch {
  std::int64_t first = 0;
  std::int64_t last = 0;
  Choice choice;
};

// In order. It looks at every fourth of a doubling and bisects, so it can miss a stretch that is shorter than
// that and has the same choice on both sides.
std::vector<Stretch> walk(const Shape& from, const Axis& axis, const Environment& environment);

// For each place within the shapes' span where one rule gives way to another: the shapes on its two sides,
// reached from the nearest given one by moving one feature. Those that were given are left out.
std::vector<Shape> boundary_shapes(const std::vector<Shape>& shapes, const Environment& environment);

}  // namespace ingot::tune
