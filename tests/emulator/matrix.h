// The operands of tensor cores in shared memory. Descriptors are read as the PTX ISA lays them out, with
// nothing from the kernels' encoders, so that a mistake in one is not repeated in the other.
#pragma once

#include "tests/emulator/grid.h"

namespace ingot::emulator {

// One MMA takes this much of each row, unless it asks for a longer K.
constexpr u32 kOperandRowBytes = 32;

enum class Element { e4m3, e2m1, f16, bf16 };

constexpr u32 values_per_row(Element element) {
  return element == Element::e4m3 ? 32 : element == Element::e2m1 ? 64 : 16;
}

// Appends the rows of a K-major matrix. The version is 0 for wgmma and 1 for tcgen05. Throws Fault.
void read_matrix(const Block& block, u64 descriptor, u32 version, u32 rows, u32 row_bytes,
                 std::vector<u8>& bytes);

// The values, in the same order.
void widen(Element element, std::span<const u8> bytes, float* values);

// sums[i] += the products of columns[k][i] and row[k], in the order of k. So a sum's bits depend neither on
// where it lies, nor on which operand is which.
template <std::size_t kCount>
void add_products(std::array<float, kCount>& sums, const std::array<float, kCount>* columns, const float* row,
                  u32 length) {
  std::array<float, kCount> totals = sums;
  for (u32 k = 0; k < length; ++k) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kCount; ++i) totals[i] = __builtin_fmaf(columns[k][i], row[k], totals[i]);
  }
  sums = totals;
}

}  // namespace ingot::emulator
