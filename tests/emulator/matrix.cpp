#include "tests/emulator/matrix.h"

#include <cinttypes>
#include <cstring>

#include "tests/emulator/formats.h"
#include "tests/emulator/tensor_map.h"

namespace ingot::emulator {
namespace {

template <class Half>
void widen_halves(std::span<const u8> bytes, float* __restrict values) {
  for (std::size_t i = 0; i < bytes.size() / 2; ++i)
    values[i] = Half::widen(bytes[2 * i] | u32{bytes[2 * i + 1]} << 8);
}

}  // namespace

void read_matrix(const Block& block, u64 descriptor, u32 version, u32 rows, u32 row_bytes,
                 std::vector<u8>& bytes) {
  const u32 mode = bits(descriptor, 61, 63);
  // Reserved bits; then a base offset, an absolute leading address and 32-byte atoms, which are not
  // supported.
  if (bits(descriptor, 14, 15) != 0 || bits(descriptor, 30, 31) != 0 || bits(descriptor, 46, 48) != version ||
      bits(descriptor, 49, 60) != 0 || mode % 2 != 0) {
    fail("bad matrix descriptor %#" PRIx64, descriptor);
  }
  const u32 width = mode == 0 ? 16 : 256 >> mode / 2;
  const u32 start = bits(descriptor, 0, 13) * 16;
  const u32 chunk_stride = mode == 0 ? bits(descriptor, 16, 29) * 16 : 16;
  const u32 group_stride = bits(descriptor, 32, 45) * 16;
  if (mode != 0 && start % width + row_bytes > width) fail("misaligned tile: its rows cross the swizzle's");
  const std::span<const u8> shared = block.shared;
  bytes.resize(bytes.size() + std::size_t{rows} * row_bytes);
  u8* to = &*(bytes.end() - std::ptrdiff_t{rows} * row_bytes);
  for (u32 row = 0; row < rows; ++row) {
    for (u32 chunk = 0; chunk < row_bytes / 16; ++chunk, to += 16) {
      const u32 address =
          swizzled(start + row / 8 * group_stride + row % 8 * width + chunk * chunk_stride, width);
      if (address < kReservedSharedBytes || address + 16 > shared.size())
        fail("out of bounds: row %u of a matrix is at %u of shared memory", row, address);
      std::memcpy(to, &shared[address], 16);
    }
  }
}

void widen(Element element, std::span<const u8> bytes, float* __restrict values) {
  if (element == Element::f16) return widen_halves<F16>(bytes, values);
  if (element == Element::bf16) return widen_halves<Bf16>(bytes, values);
  if (element == Element::e4m3) {
    for (std::size_t i = 0; i < bytes.size(); ++i) values[i] = E4m3::widen(bytes[i]);
    return;
  }
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    values[2 * i] = E2m1::widen(bytes[i]);
    values[2 * i + 1] = E2m1::widen(u32{bytes[i]} >> 4);
  }
}

}  // namespace ingot::emulator
