// Allocating tensor memory, loading from it and freeing it.
#pragma once

#include "tests/gpu/model/hazards.cuh"

namespace ingot::test::model {

constexpr u32 kLoadDelayNanoseconds = 1000;

// These instructions, unlike those that one lane issues, need the same operands in every lane.
__forceinline__ u32 uniformity_faults(u32 operand) {
  return operand == from_lane(operand, 0) ? 0U : kDivergedWarp;
}

__noinline__ void allocate_columns(u32& base, u32 count) {
  Machine* machine = enter(Entry::allocate);
  if (!machine) return;
  const bool legal_size = count >= 32 && count <= kColumns && __popc(count) == 1;
  if (raise_together(uniformity_faults(count) | (legal_size ? 0U : kBadAllocationSize) |
                     (__isShared(&base) ? 0U : kOutsideSharedMemory))) {
    return;
  }
  const bool held = lane_index() == 0 && atomicExch(&machine->owner, this_launch()) == this_launch();
  if (raise_together(held ? kDoubleAllocation : 0U)) return;

  // At the far end, to catch a kernel that takes the base for 0.
  const Columns columns{kColumns - count, count};
#pragma unroll 1
  for (u32 column = columns.first; column < columns.end(); ++column) {
    reinterpret_cast<uint4*>(machine->cells[column])[lane_index()] = {kNanBits, kNanBits, kNanBits, kNanBits};
  }
  forget_columns(machine->history);
  if (lane_index() == 0) {
    machine->allocation = columns;
    machine->issuer = 0;
    machine->queued = 0;
    atomicAdd(&tcgen05_report.leaked_columns, count);
    base = columns.first;
  }
  publish();
}

__noinline__ void free_columns(u32 base, u32 count) {
  Machine* machine = enter(Entry::deallocate);
  if (!machine) return;
  const Columns allocation = allocation_of(*machine);
  const bool matches = count != 0 && base == allocation.first && count == allocation.count;
  if (raise_together(matches ? 0U : kMismatchedDeallocation)) return;
  if (lane_index() == 0) {
    if (peek(machine->queued) != 0) raise(kUncommittedWork);
    // Of several warps that free at once, only one may succeed.
    if (atomicExch(&machine->owner, 0ULL) == this_launch()) {
      atomicSub(&tcgen05_report.leaked_columns, count);
    } else {
      raise(kMismatchedDeallocation);
    }
  }
  publish();
}

// The first of this thread's 32 cells, which lie kLanes apart; null after a fault.
__noinline__ const u32* begin_load(u32 address) {
  Machine* machine = enter(Entry::load);
  if (!machine) return nullptr;
  const Columns columns{column_of(address), 32};
  u32 faults = uniformity_faults(address);
  if (lane_of(address) != 32 * (this_warp() % 4)) faults |= kWrongLanes;
  if (!allocation_of(*machine).contains(columns)) faults |= kOutsideAllocation;
  if (raise_together(faults)) return nullptr;

  History& history = machine->history;
  faults = load_faults(history, columns.first) | unwritten_faults(history, columns);
  record_load(history, columns.first);
  // Gives an issuer that does not wait for this warp the time to overtake it.
  __nanosleep(kLoadDelayNanoseconds);
  if (raise_together(faults | load_faults(history, columns.first))) return nullptr;
  return &machine->cells[columns.first][lane_of(address) + lane_index()];
}

}  // namespace ingot::test::model
