#include "runtime/inspect/shape_file.h"

#include <fcntl.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "runtime/base/error.h"
#include "runtime/base/files.h"
#include "runtime/engine/settings.h"

namespace ingot {
namespace {

Strings shape_keys(const Features& features) {
  Strings keys = {"op", "name"};
  for (const std::string& name : features.names(Features::Scope::call)) {
    if (features.find(name)->source != Feature::Source::derived) keys.push_back(name);
  }
  return keys;
}

// The calls to `callee` that any program for the shape makes, each once.
std::vector<Shape> steps_calling(const Operator& callee, const Shape& shape, bool named) {
  const FeatureValues values = completed(shape);
  std::vector<Shape> steps;
  std::set<std::string> seen;
  for (const Program& program : shape.op->manifest.programs) {
    if (first_unmet(program.limits, values) != nullptr) continue;
    for (const StepCall& step : shape.op->steps_of(program, values)) {
      if (step.op != &callee) continue;
      const std::string words = callee.manifest.features.describe(step.given);
      if (!seen.insert(words).second) continue;
      steps.push_back({&callee, named ? fmt::format("{}/{}", shape.name, step.name) : words, step.given});
    }
  }
  return steps;
}

// Joined recordings can repeat their lines far beyond the limit on a file. Each repeat is left as an empty
// line, so that messages count lines rightly.
std::string read_without_repeats(const fs::path& path) {
  const File file(path, O_RDONLY);
  if (!file.is_open()) fail_io("read", path);
  std::string text;
  std::unordered_set<std::string> seen;
  bool recorded = true;  // so far: no line can be part of a list or of a comment
  for_each_line(file, path, [&](std::string_view line) {
    const auto has = [&](std::string_view part) { return line.find(part) != std::string_view::npos; };
    recorded = recorded && (!has("[") && !has("/*") && has("{") == has("}"));
    const bool repeat =
        recorded && line.starts_with("{\"op\"") && !has("\"name\"") && !seen.emplace(line).second;
    append_within_limit(text, repeat ? "\n" : line, path);
  });
  return text;
}

}  // namespace

FeatureValues completed(const Shape& shape) {
  FeatureValues values = shape.values;
  shape.op->check_and_complete(values);
  return values;
}

Shape read_shape(const Json& object, const Registry& registry, const std::string& default_op) {
  Shape shape{nullptr, object.string_or_empty("name")};
  try {
    shape.op = &registry.named(default_op.empty() ? object.at("op").string() : default_op);
    const Features& features = shape.op->manifest.features;
    object.allow_only(shape_keys(features));
    for (const Json& member : object.members()) {
      const Feature* feature = features.find(member.key());
      if (feature != nullptr && !member.is_null()) {
        shape.values[feature->domain.feature] = feature->read(member);
      }
    }
    completed(shape);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
    const Json* culprit = object.find(error.argument());
    (culprit != nullptr ? *culprit : object).reject(error.what());
  }
  if (shape.name.empty()) shape.name = shape.op->manifest.features.describe(shape.values);
  return shape;
}

std::vector<Shape> parse_shapes(std::string_view text, const std::string& file, const Registry& registry,
                                const std::string& only_op) {
  const Operator* only = only_op.empty() ? nullptr : &registry.named(only_op);
  std::vector<Shape> shapes;
  std::set<std::pair<const Operator*, std::string>> unnamed;
  const auto add = [&](const Json& object) {
    const std::string op = object.string_or_empty("op");
    const bool named = object.find("name") != nullptr;
    const auto keep = [&](const Shape& shape) {
      if (named || unnamed.emplace(shape.op, shape.name).second) shapes.push_back(shape);
    };
    if (only == nullptr || op.empty() || op == only_op) {
      keep(read_shape(object, registry, only_op));
    } else if (const Operator* other = registry.find(op);
               other != nullptr && std::ranges::count(other->callees, only) != 0) {
      std::ranges::for_each(steps_calling(*only, read_shape(object, registry, {}), named), keep);
    }
  };
  for (const Json& value : Json::parse_sequence(text, file)) {
    if (value.is_array()) {
      std::for_each(value.array().begin(), value.array().end(), add);
    } else {
      add(value);
    }
  }
  if (shapes.empty()) {
    throw FileError(
        Problem{file, 0, {}, only_op.empty() ? "it holds no shapes" : "it holds no shapes for " + only_op});
  }
  return shapes;
}

std::vector<Shape> read_shapes(const std::string& file, const Registry& registry,
                               const std::string& only_op) {
  std::string text;
  try {
    text = read_without_repeats(file);
  } catch (const Error& error) {
    refuse("shapes", "must be a readable file: {}", error.what());
  }
  return parse_shapes(text, file, registry, only_op);
}

Shape parse_shape_words(const Strings& words, const Registry& registry, std::string op_name) {
  std::map<std::string, std::string> given;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) {
      fail(ErrorCode::invalid_argument, "expected key=value, not \"{}\"", word);
    }
    const std::string key = word.substr(0, equals);
    if (!given.emplace(key, word.substr(equals + 1)).second) refuse(key, "is given twice");
  }
  if (const auto op = given.find("op"); op != given.end()) {
    if (!op_name.empty() && op_name != op->second) {
      refuse("op", "is given as both {} and {}", op_name, op->second);
    }
    op_name = op->second;
  }
  if (op_name.empty()) refuse("op", "is missing: give --op with one of {}", join(registry.names()));

  Shape shape{&registry.named(op_name), {}};
  const Features& features = shape.op->manifest.features;
  Strings keys = shape_keys(features);
  for (const std::string& name : features.names(Features::Scope::environment)) {
    if (name != features[Features::kDevice].name) keys.push_back(name);
  }
  for (const auto& [key, text] : given) {
    const Feature* feature = features.find(key);
    if (feature != nullptr && feature->source == Feature::Source::derived) {
      refuse(key, "is computed from the other keys");
    }
    if (std::find(keys.begin(), keys.end(), key) == keys.end()) {
      fail(ErrorCode::invalid_argument, "{}", unknown_name("key", key, keys));
    }
    if (feature == nullptr) continue;
    shape.values[feature->domain.feature] = feature->parse(text);
    feature->check(shape.values[feature->domain.feature]);
  }
  completed(shape);
  return shape;
}

void impose_settings(const Settings& settings, Shape& shape) {
  const Manifest& manifest = shape.op->manifest;
  // A user's operator may have a feature of this name, which its calls take only from their arguments.
  if (!settings.batch_invariant || manifest.signature) return;
  if (const Feature* feature = manifest.features.find("batch_invariant"))
    shape.values[feature->domain.feature] = feature->parse("on");
}

}  // namespace ingot
