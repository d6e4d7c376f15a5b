#pragma once

#include <string>
#include <string_view>

namespace ingot {

inline constexpr std::size_t kDigestBytes = 32;

// SHA-256, as raw bytes.
std::string sha256(std::string_view bytes);

std::string to_hex(std::string_view bytes);

}  // namespace ingot
