// The descriptors of Blackwell's tcgen05 instructions. Host and device both compile this file.
#pragma once

#include "kernels/common/types.h"

namespace ingot::kernels::tcgen05 {

// The rows of one MMA, and the lanes of tensor memory.
constexpr u32 kLanes = 128;
constexpr u32 kMmaK = 32;
constexpr u32 kFp4MmaK = 64;

// What the target adds to sm_100's tensor cores. A family target has none of it, on any device.
#ifdef __CUDA_ARCH__
constexpr u32 kTarget = __CUDA_ARCH__ / 10;
#else
constexpr u32 kTarget = 100;
#endif
constexpr u32 kMostColumns = kTarget == 107 ? 576 : 512;
constexpr u32 kLongestMmaK = kTarget == 107 ? 64 : kMmaK;
// Only a pair has 128.
template <u32 kGroup>
constexpr u32 kLongestFp4MmaK = kTarget == 107 && kGroup == 2 ? 128
                                : kTarget == 103              ? 96
                                                              : kFp4MmaK;

// Adding n to a matrix descriptor moves its start on by 16 * n bytes.
constexpr u64 matrix_descriptor(u32 address, u32 leading_bytes, u32 stride_bytes, u64 swizzle) {
  constexpr u64 kVersion = 1;
  return address % (1U << 19) / 16 | u64{leading_bytes / 16} << 16 | u64{stride_bytes / 16} << 32 |
         kVersion << 46 | swizzle << 61;
}

// K-major rows of 128 bytes with the 128-byte swizzle, aligned to 1024 bytes.
constexpr u64 tile_descriptor(u32 address) { return matrix_descriptor(address, 16, 8 * 128, 2); }

// The same for an MMA that takes 48 bytes of each row. Its leading address is absolute: that of the tile in
// which a row would go on past its 128 bytes.
constexpr u64 tile_descriptor_48(u32 address) {
  return matrix_descriptor(address, address % (1U << 18), 8 * 128, 2) | u64{1} << 52;
}

// The scale words of 128 rows, as 32 lines of 16 bytes with no swizzle.
constexpr u64 scales_descriptor(u32 address) { return matrix_descriptor(address, 0, 8 * 16, 0); }

// Where a row's word lies among those 128, so that it reaches lane row % 32 of column row / 32.
constexpr u32 scale_word_index(u32 row) { return row % 32 * 4 + row / 32; }
constexpr u32 kScaleColumns = kLanes / 32;

// E4M3 by E4M3 into FP32, both K-major. E4M3's type code is 0.
constexpr u32 plain_instruction(u32 m, u32 n, u32 k = kMmaK) {
  constexpr u32 kFp32Result = 1U << 4;
  return kFp32Result | n / 8 << 17 | m / 16 << 24 | u32{k == 64} << 29;
}

// The same with UE8M0 scales: those in bytes `a_byte` and `b_byte` of the scale words. With a K of 64, the
// first 32 values take that byte, 0 or 2, and the others the next.
constexpr u32 scaled_instruction(u32 m, u32 n, u32 a_byte, u32 b_byte, u32 k = kMmaK) {
  constexpr u32 kUe8m0 = 1U << 23;
  return b_byte << 4 | n / 8 << 17 | kUe8m0 | m / 128 << 27 | a_byte << 29 | u32{k == 64} << 31;
}

// E2M1 by E2M1. MXFP4 has a UE8M0 scale for every 32 values, and NVFP4 a UE4M3 for every 16. They start at
// the given bytes, and run on into words that lie 4 columns further for each 128 rows.
constexpr u32 fp4_instruction(u32 m, u32 n, bool mx, u32 a_byte, u32 b_byte, u32 k = kFp4MmaK) {
  constexpr u32 kE2m1 = 1;
  constexpr u32 kSparsityVersion = kTarget == 107;  // the specification asks for it, even if dense
  return u32{k == 128} << 3 | b_byte << 4 | kE2m1 << 7 | kE2m1 << 10 | kSparsityVersion << 12 | n / 8 << 17 |
         u32{mx} << 23 | m / 128 << 27 | a_byte << 29 | u32{k == 96} << 31;
}

constexpr u32 address_of(u32 base, u32 lane, u32 column) { return base + (lane << 16) + column; }

}  // namespace ingot::kernels::tcgen05
