// From a kernel's addresses to the host's, with every check that the hardware makes and exact bounds.
#pragma once

#include "tests/emulator/grid.h"
#include "tests/emulator/instructions.h"

namespace ingot::emulator {

enum class Space { generic, global, block, cluster };

// Parameters and local memory have generic addresses here.
Space take_space(Opcode& opcode);

// In the cluster's shared memory.
u32 shared_address(const Warp& warp, Space space, const Operand& operand, u32 lane);
constexpr u32 offset_in_block(u32 address) { return address % (1U << kRankShift); }
constexpr u32 in_block(u32 rank, u32 address) { return rank << kRankShift | offset_in_block(address); }

// All of these throw Fault.
u8* shared_at(Block& from, u32 address, u32 bytes, u32 alignment);
u8* locate(Warp& warp, Space space, const Operand& operand, u32 lane, u32 bytes, u32 alignment);
// Aligned to its size, which is at most 32. Inactive lanes get a place that nothing else uses.
Lanes<u8*> locate(Warp& warp, Space space, const Operand& operand, u32 bytes);

}  // namespace ingot::emulator
