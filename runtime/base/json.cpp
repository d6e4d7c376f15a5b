#include "runtime/base/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/base/spelling.h"

namespace ingot {

std::string Problem::text() const {
  return printable(fmt::format("{}{}: {}{}", file, line > 0 ? fmt::format(":{}", line) : "",
                               rule.empty() ? "" : fmt::format("rule '{}': ", rule), cause));
}

FileError::FileError(std::vector<Problem> problems)
    : Error(ErrorCode::invalid_file,
            join(names_of(problems, [](const Problem& p) { return p.text(); }), "\n")),
      problems_(std::move(problems)) {}

void Json::reject(std::string cause) const { throw FileError(Problem{*file_, line_, {}, std::move(cause)}); }

void Json::expect(Kind kind) const {
  if (kind_ == kind) return;
  constexpr std::array kNames = {"null", "true or false", "a number", "a string", "an array", "an object"};
  reject(fmt::format("{} must be {}, not {}", key_.empty() ? "this" : "'" + key_ + "'",
                     kNames[static_cast<std::size_t>(kind)], kNames[static_cast<std::size_t>(kind_)]));
}

bool Json::boolean() const {
  expect(Kind::boolean);
  return number_ != 0;
}

double Json::number() const {
  expect(Kind::number);
  return number_;
}

std::int64_t Json::integer(std::int64_t min, std::int64_t max) const {
  const double value = number();
  if (value != std::floor(value) || value < static_cast<double>(min) || value > static_cast<double>(max)) {
    reject(fmt::format("'{}' must be a whole number from {} to {}, not {}", key_, min, max,
                       format_number(value)));
  }
  return static_cast<std::int64_t>(value);
}

const std::string& Json::string() const {
  expect(Kind::string);
  return string_;
}

const std::vector<Json>& Json::array() const {
  expect(Kind::array);
  return children_;
}

const std::vector<Json>& Json::members() const {
  expect(Kind::object);
  return children_;
}

const Json* Json::find(std::string_view key) const {
  for (const Json& member : members()) {
    if (member.key_ == key) return &member;
  }
  return nullptr;
}

const Json& Json::at(std::string_view key) const {
  if (const Json* member = find(key)) return *member;
  // Keys such as "schema" are needed before it is known which others are allowed.
  const Strings wanted = {std::string(key)};
  for (const Json& member : children_) {
    if (closest_name(member.key_, wanted) == nullptr) continue;
    member.reject(fmt::format("'{0}' is missing (did you mean '{0}' for '{1}'?)", key, member.key_));
  }
  reject(fmt::format("'{}' is missing", key));
}

std::string Json::string_or_empty(std::string_view key) const {
  const Json* member = find(key);
  return member != nullptr ? member->string() : "";
}

void Json::allow_only(const Strings& keys) const {
  for (const Json& member : members()) {
    if (std::find(keys.begin(), keys.end(), member.key_) == keys.end()) {
      member.reject(unknown_name("key", member.key_, keys));
    }
  }
}

void Json::require_schema(int newest) const {
  const Json& schema = at("schema");
  if (schema.number() > newest) {
    schema.reject(fmt::format("schema {} needs a newer Ingot; this one reads up to {}",
                              format_number(schema.number()), newest));
  }
  (void)schema.integer(1, newest);
}

}  // namespace ingot
