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
  const u32 target = block.launch.program->target;
  const u32 top = target == 107 ? 14 : 13;  // of an address
  // Then a row that runs off its 128 bytes goes on at the leading address.
  const bool absolute = bits(descriptor, 52, 52) != 0;
  // Reserved bits; then a base offset and 32-byte atoms, which are not supported.
  if (bits(descriptor, top + 1, 15) != 0 || bits(descriptor, top + 17, 31) != 0 ||
      bits(descriptor, 46, 48) != version || bits(descriptor, 49, 51) != 0 || bits(descriptor, 53, 60) != 0 ||
      mode % 2 != 0 || (absolute && (target != 103 || mode != 2 || row_bytes != 48))) {
    fail("bad matrix descriptor %#" PRIx64, descriptor);
  }
  const u32 width = mode == 0 ? 16 : 256 >> mode / 2;
  const u32 start = bits(descriptor, 0, top) * 16;
  const u32 leading = bits(descriptor, 16, top + 16) * 16;
  const u32 chunk_stride = mode == 0 ? leading : 16;
  const u32 group_stride = bits(descriptor, 32, 45) * 16;
  const u32 near_chunks = mode == 0 ? row_bytes / 16 : (width - start % width) / 16;
  if (!absolute && near_chunks < row_bytes / 16) fail("misaligned tile: its rows cross the swizzle's");
  const std::span<const u8> shared = block.shared;
  bytes.resize(bytes.size() + std::size_t{rows} * row_bytes);
  u8* to = &*(bytes.end() - std::ptrdiff_t{rows} * row_bytes);
  for (u32 row = 0; row < rows; ++row) {
    for (u32 chunk = 0; chunk < row_bytes / 16; ++chunk, to += 16) {
      const u32 in_first_row =
          chunk < near_chunks ? start + chunk * chunk_stride : leading + (chunk - near_chunks) * 16;
      const u32 address = swizzled(in_first_row + row / 8 * group_stride + row % 8 * width, width);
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
