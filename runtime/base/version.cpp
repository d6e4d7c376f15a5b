#include "runtime/base/version.h"

#include <fmt/core.h>

#include <charconv>

namespace ingot {
namespace {

std::optional<int> parse_part(std::string_view digits) {
  unsigned part = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), part);
  if (error != std::errc{} || end != digits.data() + digits.size() || part > 999) return std::nullopt;
  return static_cast<int>(part);
}

}  // namespace

std::optional<Version> Version::parse(std::string_view text) {
  const std::size_t point = text.find('.');
  const std::optional<int> major = parse_part(text.substr(0, point));
  const std::optional<int> minor = point == std::string_view::npos ? 0 : parse_part(text.substr(point + 1));
  if (!major || !minor) return std::nullopt;
  return Version{*major, *minor};
}

std::string Version::text() const { return fmt::format("{}.{}", major, minor); }

}  // namespace ingot
