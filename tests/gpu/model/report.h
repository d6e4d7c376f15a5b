// What the model of tcgen05 tells the host. Both host code and kernels compile this.
#pragma once

#include "kernels/common/types.h"

namespace ingot::test::model {

using kernels::u32;
using kernels::u64;

enum Fault : u32 {
  kBadMatrixDescriptor = 1U << 0,       // reserved or unsupported bits, or no version
  kBadInstructionDescriptor = 1U << 1,  // reserved bits, sparse, negated, MN-major, or the wrong types
  kBadShape = 1U << 2,
  kMisalignedTile = 1U << 3,
  kOutsideSharedMemory = 1U << 4,
  kMisalignedTensorAddress = 1U << 5,
  kOutsideAllocation = 1U << 6,
  kAccumulatorOverlapsScales = 1U << 7,
  kBadAllocationSize = 1U << 8,
  kDoubleAllocation = 1U << 9,
  kMismatchedDeallocation = 1U << 10,
  kUncommittedWork = 1U << 11,  // still queued at deallocation
  kWrongLanes = 1U << 12,
  kDivergedWarp = 1U << 13,
  kSecondIssuer = 1U << 14,
  kOperandChanged = 1U << 15,  // in shared memory, between issue and commit
  kUnwrittenColumns = 1U << 16,
  kLoadBeforeCompletion = 1U << 17,
  kUnfencedLoad = 1U << 18,        // no fence_after_sync() since the columns were written
  kWriteBeforeRelease = 1U << 19,  // a warp that loaded the columns has not called fence_before_sync()
  kUnfencedWrite = 1U << 20,       // it has, but the writer has not called fence_after_sync() since
  kQueueFull = 1U << 21,           // this and the next are limits of the model, not of the hardware
  kTooManyBlocks = 1U << 22,
};

struct FaultName {
  Fault flag;
  const char* name;
};

constexpr FaultName kFaultNames[] = {
    {kBadMatrixDescriptor, "bad matrix descriptor"},
    {kBadInstructionDescriptor, "bad instruction descriptor"},
    {kBadShape, "bad shape"},
    {kMisalignedTile, "misaligned tile"},
    {kOutsideSharedMemory, "outside shared memory"},
    {kMisalignedTensorAddress, "misaligned tensor address"},
    {kOutsideAllocation, "outside allocation"},
    {kAccumulatorOverlapsScales, "accumulator overlaps scales"},
    {kBadAllocationSize, "bad allocation size"},
    {kDoubleAllocation, "double allocation"},
    {kMismatchedDeallocation, "mismatched deallocation"},
    {kUncommittedWork, "uncommitted work"},
    {kWrongLanes, "wrong lanes"},
    {kDivergedWarp, "diverged warp"},
    {kSecondIssuer, "second issuer"},
    {kOperandChanged, "operand changed"},
    {kUnwrittenColumns, "unwritten columns"},
    {kLoadBeforeCompletion, "load before completion"},
    {kUnfencedLoad, "unfenced load"},
    {kWriteBeforeRelease, "write before release"},
    {kUnfencedWrite, "unfenced write"},
    {kQueueFull, "queue full"},
    {kTooManyBlocks, "too many blocks"},
};

// The module's `tcgen05_report`, over all blocks. The host zeroes it before a launch.
struct Report {
  u32 faults;
  u32 leaked_columns;
  u32 multiplies;
  u32 scale_copies;
  u32 largest_n;
};

}  // namespace ingot::test::model
