#include "runtime/catalog/feature.h"

#include <algorithm>

#include "runtime/base/architecture.h"
#include "runtime/base/error.h"
#include "runtime/base/input_limits.h"

namespace ingot {
namespace {

// Doubles hold every whole number up to here, and sums and multiples of them that the analysis forms.
constexpr std::int64_t kLargestInteger = std::int64_t{1} << 48;

std::vector<double> read_list(const Feature& feature, const Json& list) {
  std::vector<double> values;
  for (const Json& item : list.array()) values.push_back(feature.read(item));
  if (values.empty()) {
    list.reject(fmt::format("the list for '{}' is empty, so nothing can match", feature.name));
  }
  return values;
}

// Spelt as for --arch. A target stands for the devices that run it.
std::vector<double> read_devices(const Feature& feature, const Json& list) {
  std::vector<double> values;
  for (const Json& item : list.array()) {
    try {
      for (const Architecture device : Platform::parse(item.string()).devices)
        values.push_back(static_cast<double>(device));
    } catch (const Error&) {
      values.push_back(feature.read(item));  // for its message, which has the line
    }
  }
  return values.empty() ? read_list(feature, list) : values;
}

void read_bounds(const Feature& feature, const Json& object, Condition& condition) {
  if (const Json* min = object.find("min")) condition.min = feature.read(*min);
  if (const Json* max = object.find("max")) condition.max = feature.read(*max);
  if (const Json* step = object.find("multiple_of")) {
    condition.multiple_of = static_cast<double>(step->integer(1, std::int64_t{1} << 31));
  }
  if (condition.min > condition.max) {
    object.reject(fmt::format("'{}' has its min above its max", feature.name));
  }
}

Condition read_condition(const Feature& feature, const Json& object) {
  Condition condition{.feature = feature.domain.feature, .library = feature.library};
  if (condition.feature == Features::kDevice) {
    condition.in = read_devices(feature, object);
    return condition;
  }
  if (object.members().empty()) object.reject(fmt::format("the condition on '{}' is empty", feature.name));
  object.allow_only({"min", "max", "in", "multiple_of"});
  for (const Json& test : object.members()) {
    const bool applies = test.key() == "multiple_of"
                             ? feature.type == Feature::Type::integer
                             : test.key() == "in" || feature.type != Feature::Type::choice;
    if (!applies) test.reject(fmt::format("'{}' does not apply to '{}'", test.key(), feature.name));
  }
  read_bounds(feature, object, condition);
  if (const Json* list = object.find("in")) condition.in = read_list(feature, *list);
  if (condition.library && (condition.min == kAbsent || condition.max == kAbsent ||
                            std::count(condition.in.begin(), condition.in.end(), kAbsent) != 0)) {
    object.reject(
        fmt::format("an absent '{}' meets no condition; leave that case to a later rule", feature.name));
  }
  return condition;
}

template <class Enum>
Enum read_enum(const Json& value, const Strings& names) {
  const auto found = std::find(names.begin(), names.end(), value.string());
  if (found == names.end()) value.reject(unknown_name(value.key(), value.string(), names));
  return static_cast<Enum>(found - names.begin());
}

Feature choice_feature(std::string name, std::size_t index, Strings choices) {
  const Condition domain{index, 0, static_cast<double>(choices.size()) - 1};
  return {std::move(name), Feature::Type::choice, domain, std::move(choices)};
}

Strings read_choices(const Json& list) {
  if (list.array().empty()) list.reject("'values' is empty");
  if (list.array().size() > kMaxChoices) {
    list.reject(fmt::format("there are {} values, and the limit is {}", list.array().size(), kMaxChoices));
  }
  Strings choices;
  for (const Json& item : list.array()) {
    if (std::count(choices.begin(), choices.end(), item.string()) != 0) {
      item.reject(fmt::format("'values' has '{}' twice", item.string()));
    }
    choices.push_back(item.string());
  }
  return choices;
}

Feature read_declaration(const Json& object, std::size_t index) {
  object.allow_only(
      {"type", "values", "min", "max", "multiple_of", "default", "source", "varies", "description"});
  Feature feature{object.key(),
                  read_enum<Feature::Type>(object.at("type"), {"integer", "real", "choice"}),
                  {index, 0, kLargestInteger}};
  if (feature.type == Feature::Type::choice) {
    feature = choice_feature(feature.name, index, read_choices(object.at("values")));
  } else {
    read_bounds(feature, object, feature.domain);
  }
  if (const Json* source = object.find("source")) {
    feature.source = read_enum<Feature::Source>(*source, {"caller", "hint", "derived", "workload"});
  }
  if (const Json* value = object.find("default")) feature.default_value = feature.read(*value);
  if (const Json* varies = object.find("varies")) feature.varies = varies->boolean();
  return feature;
}

}  // namespace

void Feature::check(double value) const {
  if (domain.holds(value)) return;
  if (value < domain.min) refuse(name, "must be at least {}, not {}", format(domain.min), format(value));
  if (value > domain.max) refuse(name, "must be at most {}, not {}", format(domain.max), format(value));
  refuse(name, "must be a multiple of {}, not {}", format(domain.multiple_of), format(value));
}

double Feature::read(const Json& value) const {
  try {
    if (type == Type::choice || type == Type::version) return parse(value.string());
    return parse(format_number(value.number()));
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    value.reject(error.what());
  }
}

double Feature::parse(std::string_view text) const {
  if (type == Type::choice) {
    const auto found = std::find(choices.begin(), choices.end(), text);
    if (found == choices.end()) refuse(name, "has an {}", unknown_name("value", text, choices));
    return static_cast<double>(found - choices.begin());
  }
  if (type == Type::version) {
    if (library && text == "none") return kAbsent;
    const std::optional<Version> version = Version::parse(text);
    if (!version) refuse(name, "must be a version such as \"13.0\", not \"{}\"", text);
    return version->number();
  }
  const std::optional<double> number = parse_number(text);
  if (!number) refuse(name, "must be a number, not \"{}\"", text);
  if (type == Type::integer && *number != std::floor(*number)) {
    refuse(name, "must be a whole number, not {}", text);
  }
  return *number;
}

std::string Feature::format(double value) const {
  if (std::isnan(value)) return "unknown";
  if (type == Type::choice) return choices.at(static_cast<std::size_t>(value));
  if (library && value == kAbsent) return "none";
  if (type == Type::version) return Version::from_number(static_cast<int>(value)).text();
  return format_number(value);
}

std::string Feature::describe(const Condition& condition) const {
  Strings parts;
  if (std::isfinite(condition.min)) parts.push_back(">= " + format(condition.min));
  if (std::isfinite(condition.max)) parts.push_back("<= " + format(condition.max));
  if (condition.multiple_of != 0) parts.push_back("a multiple of " + format(condition.multiple_of));
  if (!condition.in.empty()) {
    parts.push_back("in [" + join(names_of(condition.in, [&](double value) { return format(value); })) + "]");
  }
  return name + " " + join(parts, " and ");
}

Features::Features(const Json& declarations) {
  features_ = {
      choice_feature("device", kDevice, names_of(kArchitectures, [](Architecture a) { return name_of(a); })),
      {"sm_count", Feature::Type::integer, {kSmCount, 1, 4096}},
      {"cuda", Feature::Type::version, {kCudaVersion, 12'000, 999'999}},
  };
  for (const Json& declaration : declarations.members()) {
    if (find(declaration.key()) != nullptr) {
      declaration.reject(fmt::format("'{}' is reserved", declaration.key()));
    }
    if (size() == kMaxFeatures) {
      declaration.reject(fmt::format("an operator has at most {} features", kMaxFeatures - kFirstOfCall));
    }
    features_.push_back(read_declaration(declaration, size()));
  }
}

const Feature& Features::version_of(Library library) {
  if (const Feature* known = find(name_of(library))) return *known;
  if (size() == kMaxFeatures)
    fail(ErrorCode::internal, "there is no room for {}'s version", title_of(library));
  return features_.emplace_back(Feature{.name = std::string(name_of(library)),
                                        .type = Feature::Type::version,
                                        .domain = {.feature = size(), .min = kAbsent, .max = 999'999},
                                        .source = Feature::Source::library,
                                        .library = library});
}

const Feature* Features::find(std::string_view name) const {
  for (const Feature& feature : features_) {
    if (feature.name == name) return &feature;
  }
  return nullptr;
}

Strings Features::names(Scope scope) const {
  Strings names;
  for (std::size_t index = 0; index < size(); ++index) {
    if (scope_of(index) == scope) names.push_back(features_[index].name);
  }
  return names;
}

Features::Scope Features::scope_of(std::size_t index) const {
  return index < kFirstOfCall || features_[index].library ? Scope::environment : Scope::call;
}

Conditions Features::read_conditions(const Json& object, Scope scope) const {
  object.allow_only(names(scope));
  Conditions conditions;
  for (const Json& member : object.members()) {
    const Feature& feature = *find(member.key());
    if (feature.source == Feature::Source::workload) {
      member.reject(fmt::format("'{}' describes a benchmark's data, so no call could meet a condition on it",
                                feature.name));
    }
    conditions.push_back(read_condition(feature, member));
  }
  return conditions;
}

std::string Features::explain_unmet(const Condition& condition, const FeatureValues& values) const {
  const Feature& feature = features_[condition.feature];
  return fmt::format("needs {}, but it is {}", feature.describe(condition),
                     feature.format(values[condition.feature]));
}

std::string Features::describe(const FeatureValues& values) const {
  Strings pairs;
  for (std::size_t index = 0; index < size(); ++index) {
    if (!std::isnan(values[index])) {
      pairs.push_back(features_[index].name + "=" + features_[index].format(values[index]));
    }
  }
  return join(pairs, " ");
}

}  // namespace ingot
