#include "tests/emulator/tcgen05_store.h"

#include <algorithm>
#include <cstring>

#include "tests/emulator/grid.h"

namespace ingot::emulator {

Action decode_tensor_store(Opcode& opcode) {
  const u32 count = opcode.groups.at(1);
  if (!opcode.take("32x32b") || !opcode.take("x" + std::to_string(count)) || !opcode.take("b32")) return {};
  return [=](Warp& warp, Operands operands) {
    if (!warp.gather()) return;
    const u32 address = warp.uniform(operands[0]);
    const u32 first_lane = address >> 16;
    if (first_lane != warp.index % 4 * kWarpSize)
      fail("wrong lanes: warp %u cannot reach lane %u", warp.index, first_lane);
    const Columns columns{bits(address, 0, 15), count};
    TensorMemory& memory = warp.block.tensor_memory;
    memory.store(columns, warp.index, warp.fenced_at);
    for (u32 i = 0; i < count; ++i)
      std::ranges::copy(warp.read<u32>(operands[1 + i]), &memory.cells(columns.first + i)[first_lane]);
  };
}

void read_stored_matrix(TensorMemory& memory, Columns columns, std::vector<u8>& bytes) {
  const std::size_t start = bytes.size();
  bytes.resize(start + sizeof(TensorMemory::Cells) * columns.count);
  for (u32 column = 0; column < columns.count; ++column) {
    const TensorMemory::Cells& cells = memory.cells(columns.first + column);
    for (std::size_t lane = 0; lane < cells.size(); ++lane)
      std::memcpy(&bytes[start + (lane * columns.count + column) * sizeof(u32)], &cells[lane], sizeof(u32));
  }
}

}  // namespace ingot::emulator
