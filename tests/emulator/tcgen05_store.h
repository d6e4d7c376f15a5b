// From registers to tensor memory, and from there to an MMA as its A.
#pragma once

#include "tests/emulator/instructions.h"
#include "tests/emulator/tensor_memory.h"

namespace ingot::emulator {

// tcgen05.st, with the shape 32x32b.
Action decode_tensor_store(Opcode& opcode);

// Appends the rows as read_matrix() does. A row is a lane, whose columns hold its bytes in order.
void read_stored_matrix(TensorMemory& memory, Columns columns, std::vector<u8>& bytes);

}  // namespace ingot::emulator
