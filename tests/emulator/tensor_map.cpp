#include "tests/emulator/tensor_map.h"

#include <algorithm>

namespace ingot::emulator {

void TensorMap::check() const {
  if (base % 16 != 0) fail("a tensor's address must be a multiple of 16");
  for (u32 axis = 0; axis < rank; ++axis) {
    if (sizes[axis] == 0 || box[axis] == 0 || box[axis] > 256)
      fail("a tensor or its box has a bad size on axis %u", axis);
    if (axis != 0 && (strides[axis] % 16 != 0 || strides[axis] >> 40 != 0))
      fail("a tensor has a bad stride on axis %u", axis);
  }
  if (row_bytes() % 16 != 0) fail("a box's rows must be multiples of 16 bytes");
  if (swizzle_bytes > 16 && row_bytes() != swizzle_bytes)
    fail("only rows as wide as their swizzle are supported");
}

std::vector<TensorMap::Row> TensorMap::rows(const GlobalMemory& memory, const Coordinates& corner) const {
  const auto element = static_cast<s64>(strides[0]);
  if (corner[0] * element % 16 != 0)
    fail("misaligned address: a box starts %d elements into its rows", corner[0]);
  const auto clamped = [&](s64 x) {
    return static_cast<u32>(std::clamp<s64>(x - corner[0], 0, box[0]) * element);
  };
  const u32 first = clamped(0);
  const u32 end = clamped(sizes[0]);
  std::vector<Row> found(box_bytes() / row_bytes());
  std::array<u32, 5> at{};
  Window window;
  for (Row& row : found) {
    bool inside = first < end;
    u64 address = base + static_cast<u64>(corner[0] * element) + first;
    for (u32 axis = 1; axis < rank; ++axis) {
      const auto index = static_cast<u64>(s64{corner[axis]} + at[axis]);
      inside = inside && index < sizes[axis];
      address += index * strides[axis];
    }
    if (inside) {
      if (!window.holds(address, end - first)) window = memory.window_near(address);
      row = {window.holds(address, end - first) ? window.at(address) : memory.at(address, end - first), first,
             end};
    }
    for (u32 axis = 1; axis < rank && ++at[axis] == box[axis]; ++axis) at[axis] = 0;
  }
  return found;
}

}  // namespace ingot::emulator
