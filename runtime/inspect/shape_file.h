// Shapes of calls, from a file or from the command line.
#pragma once

#include <string>
#include <vector>

#include "runtime/engine/registry.h"

namespace ingot {

// A legal call, as it was given: not yet completed.
struct Shape {
  const Operator* op = nullptr;
  std::string name;
  FeatureValues values = unknown_features();
};

FeatureValues completed(const Shape& shape);

// Its "op" counts only if there is no `default_op`. Throws FileError.
Shape read_shape(const Json& object, const Registry& registry, const std::string& default_op);

// A JSON array of objects, or JSON Lines. With `only_op`, a shape need not name its operator, a layer's shape
// stands for those of its steps that call `only_op`, and all others are left out unread. Throws FileError.
std::vector<Shape> parse_shapes(std::string_view text, const std::string& file, const Registry& registry,
                                const std::string& only_op);
std::vector<Shape> read_shapes(const std::string& file, const Registry& registry, const std::string& only_op);

// From words such as "m=128". These may also give the device's sm_count and cuda. Throws
// Error(invalid_argument).
Shape parse_shape_words(const Strings& words, const Registry& registry, std::string op_name);

// Gives the shape what the settings impose on every call of its operator, so that it routes as a call would.
void impose_settings(const Settings& settings, Shape& shape);

}  // namespace ingot
