// Tensor maps of the tiled kind, and the copies that make up a box.
#pragma once

#include <array>
#include <vector>

#include "tests/emulator/global_memory.h"

namespace ingot::emulator {

// Exchanges the 16-byte chunks of rows of `width` bytes, by the address's own higher bits. 16 means none.
constexpr u32 swizzled(u32 address, u32 width) { return address ^ (address >> 3 & (width - 16)); }

using Coordinates = std::array<s32, 5>;

// The 128 bytes of a CUtensorMap. Sizes, boxes and coordinates count elements.
struct TensorMap {
  static constexpr u64 kMark = 0x70616D726F736E74;

  // A row of a box, of which only some bytes may lie within the tensor.
  struct Row {
    u8* data;
    u32 first;
    u32 end;
  };

  u64 mark = kMark;
  u64 driver_bits = 0;  // the runtime clears one of these
  u64 base = 0;
  std::array<u64, 5> strides{};  // in bytes, the element's first
  std::array<u32, 5> sizes{1, 1, 1, 1, 1};
  std::array<u32, 5> box{1, 1, 1, 1, 1};
  u32 rank = 0;
  u32 swizzle_bytes = 16;
  std::array<u64, 2> unused{};

  // These throw Fault. The first is for what the driver refuses.
  void check() const;
  [[nodiscard]] std::vector<Row> rows(const GlobalMemory& memory, const Coordinates& corner) const;

  [[nodiscard]] u32 row_bytes() const { return box[0] * static_cast<u32>(strides[0]); }
  [[nodiscard]] u32 box_bytes() const { return row_bytes() * box[1] * box[2] * box[3] * box[4]; }
};

}  // namespace ingot::emulator
