#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace ingot {

// A version of CUDA: of the driver or of NVRTC.
struct Version {
  int major = 0;
  int minor = 0;

  // "13" or "13.4"
  static std::optional<Version> parse(std::string_view text);
  // Numbers order as versions do.
  static Version from_number(int number) { return {number / 1000, number % 1000}; }
  [[nodiscard]] int number() const { return major * 1000 + minor; }
  [[nodiscard]] std::string text() const;

  auto operator<=>(const Version&) const = default;
};

}  // namespace ingot
