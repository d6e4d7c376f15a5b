// Where the scales of FP8 operands lie, in either format.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

#include "ingot/scales.h"

namespace ingot::bench {

// What unused words hold: NaN in both formats.
inline constexpr std::uint32_t kUnusedWord = 0xFFFFFFFF;

struct ScaleArray {
  // With `gaps`, MN-major scales get DeepGEMM's stride, the rows rounded up to 4, and all others odd gaps.
  ScaleArray(ScaleFormat of_format, ScaleLayout layout, std::size_t groups, std::size_t of_rows,
             std::size_t of_blocks, bool gaps)
      : packed(of_format == ScaleFormat::ue8m0),
        k_major(layout == ScaleLayout::k_major),
        rows(of_rows),
        blocks(of_blocks) {
    const std::size_t per_row = packed ? (blocks + 3) / 4 : blocks;
    stride = k_major ? per_row + (gaps ? 3 : 0) : gaps ? (rows + 3) / 4 * 4 : rows;
    group_stride = stride * (k_major ? rows : per_row) + (gaps && k_major ? 5 : 0);
    words.assign(index(groups * rows - 1, blocks - 1) + 1, kUnusedWord);
  }

  // Rows are counted across the groups.
  [[nodiscard]] std::size_t index(std::size_t row, std::size_t block) const {
    const std::size_t word = packed ? block / 4 : block;
    return row / rows * group_stride + (k_major ? row % rows * stride + word : word * stride + row % rows);
  }

  // Packed, it must be a power of two, 0 or NaN.
  void set(std::size_t row, std::size_t block, float scale) {
    std::uint32_t& word = words[index(row, block)];
    const auto bits = std::bit_cast<std::uint32_t>(scale);
    const std::size_t shift = block % 4 * 8;
    word = packed ? (word & ~(0xFFU << shift)) | (bits >> 23 & 0xFF) << shift : bits;
  }

  [[nodiscard]] float get(std::size_t row, std::size_t block) const {
    const std::uint32_t word = words[index(row, block)];
    return std::bit_cast<float>(packed ? (word >> block % 4 * 8 & 0xFF) << 23 : word);
  }

  // From an array of the same format and as many blocks.
  void copy_row(std::size_t row, const ScaleArray& from, std::size_t from_row) {
    for (std::size_t block = 0; block < blocks; block += packed ? 4 : 1)
      words[index(row, block)] = from.words[from.index(from_row, block)];
  }

  bool packed;
  bool k_major;
  std::size_t rows;  // in a group
  std::size_t blocks;
  std::size_t stride = 0;
  std::size_t group_stride = 0;
  std::vector<std::uint32_t> words;
};

}  // namespace ingot::bench
