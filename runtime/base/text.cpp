#include "runtime/base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "runtime/base/spelling.h"

namespace ingot {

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

std::string printable(std::string_view text, std::string_view kept) {
  std::string safe;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](std::size_t ahead) -> unsigned {
      return i + ahead < text.size() ? static_cast<unsigned char>(text[i + ahead]) : 0;
    };
    const bool punctuation = byte(0) == 0xe2 && byte(1) >> 1 == 0x40 && byte(2) >> 6 == 2;
    const unsigned code = punctuation ? 0x2000 | (byte(1) & 1) << 6 | (byte(2) & 0x3f) : 0;
    if ((byte(0) < 0x20 || byte(0) == 0x7f) && kept.find(text[i]) == std::string_view::npos) {
      safe += text[i] == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte(0));
    } else if (byte(0) == 0xc2 && byte(1) >= 0x80 && byte(1) < 0xa0) {
      safe += fmt::format("\\u{:04x}", byte(1));
      i += 1;
    } else if ((code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069)) {
      safe += fmt::format("\\u{:04x}", code);
      i += 2;
    } else {
      safe += text[i];
    }
  }
  return safe;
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
  const std::string* closest = closest_name(name, known);
  if (closest != nullptr) return fmt::format("unknown {} '{}' (did you mean '{}'?)", kind, name, *closest);
  return fmt::format("unknown {} '{}' (known: {})", kind, name, join(known));
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace ingot
