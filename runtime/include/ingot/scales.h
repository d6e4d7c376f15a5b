// How the scales of E4M3 values are stored. One scale covers 128 elements along K.
#pragma once

#include <cstdint>

namespace ingot {

// A row of k elements has W four-byte words of scales.
enum class ScaleFormat {
  fp32 = 0,   // W = ceil(k / 128); any values
  ue8m0 = 1,  // W = ceil(k / 512); byte i of word w is the code e of block 4w + i, and means 2^(e - 127)
};

// W, for a row of k elements.
constexpr std::int64_t scale_words(ScaleFormat format, std::int64_t k) {
  const std::int64_t per_word = format == ScaleFormat::ue8m0 ? 512 : 128;
  return (k + per_word - 1) / per_word;
}

// Which index of a scale array is contiguous.
enum class ScaleLayout {
  k_major = 0,   // [rows, W]
  mn_major = 1,  // [W, rows]
};

}  // namespace ingot
