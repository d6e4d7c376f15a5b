#include "runtime/base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <numeric>

namespace ingot {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

Strings split(std::string_view text, std::string_view separators) {
  Strings pieces;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string join(const Strings& pieces, std::string_view separator) {
  std::string joined;
  for (const std::string& piece : pieces) {
    if (&piece != pieces.data()) joined += separator;
    joined += piece;
  }
  return joined;
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lowered;
}

std::optional<double> parse_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::string format_number(double value) {
  const bool whole = value == std::floor(value) && std::abs(value) < 1e19;
  return whole ? fmt::format("{:.0f}", value) : fmt::format("{}", value);
}

std::string unknown_name(std::string_view kind, std::string_view name, const Strings& known) {
  const std::string lowered = lower_case(name);
  const std::string* closest = nullptr;
  std::size_t limit = std::min<std::size_t>((name.size() + 2) / 3, 3) + (name.size() > 1 ? 1 : 0);
  for (const std::string& candidate : known) {
    if (const std::size_t distance = edit_distance(lowered, candidate); distance < limit) {
      limit = distance;
      closest = &candidate;
    }
  }
  if (closest != nullptr) return fmt::format("unknown {} '{}' (did you mean '{}'?)", kind, name, *closest);
  return fmt::format("unknown {} '{}' (known: {})", kind, name, join(known));
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace ingot
