// Small string helpers for parsing and for messages.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ingot {

using Strings = std::vector<std::string>;

// Empty pieces are dropped.
Strings split(std::string_view text, std::string_view separators);

std::string join(const Strings& pieces, std::string_view separator = ", ");

std::string lower_case(std::string_view text);

// With escapes such as \x1b for what would steer a terminal or forge a line: control characters, other than
// those in `kept`, and Unicode's line separators and overrides of direction. A second pass changes nothing.
std::string printable(std::string_view text, std::string_view kept = {});

// The whole of `text` as a finite number.
std::optional<double> parse_number(std::string_view text);

// Whole numbers get no exponent and no point.
std::string format_number(double value);

// "unknown key 'wen' (did you mean 'when'?)", or the list of known names if none is close.
std::string unknown_name(std::string_view kind, std::string_view name, const Strings& known);

// Empty if it is unset.
std::string environment_variable(const char* name);

// The projection of each item.
template <class Items, class Projection>
Strings names_of(const Items& items, Projection name) {
  Strings names;
  for (const auto& item : items) names.emplace_back(name(item));
  return names;
}

}  // namespace ingot
