// The limits on files that people write, which docs/cli.md states.
#pragma once

#include <cstddef>

namespace ingot {

// Of a table or a manifest. Shape and timings files may be as large as any file that Ingot reads.
inline constexpr std::size_t kMaxDocumentBytes = std::size_t{16} << 20;
// A parsed value takes 128 bytes, however short its text.
inline constexpr std::size_t kMaxJsonValues = 8'000'000;
inline constexpr std::size_t kMaxJsonDepth = 32;
inline constexpr std::size_t kMaxKeyBytes = 128;

// In each of a table's two lists.
inline constexpr std::size_t kMaxRules = 2000;
inline constexpr std::size_t kMaxPrograms = 1000;
// Of one choice feature.
inline constexpr std::size_t kMaxChoices = 256;

}  // namespace ingot
