// Missing waits and fences around tensor memory. Columns pass from the issuer to a reader by commit(), a
// barrier and fence_after_sync(), and back by fence_before_sync(), a barrier and fence_after_sync(). The
// barriers are out of sight, but a kernel that uses them puts the other calls in that order every time.
//
// A whole warp calls each function, and the faults returned are those that the lane found.
#pragma once

#include "tests/gpu/model/machine.cuh"

namespace ingot::test::model {

__forceinline__ void forget_columns(History& history) {
#pragma unroll 1
  for (u32 column = lane_index(); column < kColumns; column += 32) {
    poke(history.written_by[column], 0U);
    poke(history.readers[column], 0U);
    poke(history.released_by[column], 0U);
  }
}

// Only if none of the columns was written, since a load may run past N. After another fault it would be a
// mere consequence of the operation that was skipped.
__forceinline__ u32 unwritten_faults(const History& history, Columns columns) {
  bool written = false;
#pragma unroll 1
  for (u32 column = columns.first + lane_index(); column < columns.end(); column += 32) {
    written |= peek(history.written_by[column]) != 0;
  }
  return __any_sync(kAllLanes, written) || peek(tcgen05_report.faults) != 0 ? 0U : kUnwrittenColumns;
}

__forceinline__ u32 write_faults(const History& history, Columns columns) {
  const u32 seen = peek(history.releases_seen[this_warp()]);
  u32 faults = 0;
#pragma unroll 1
  for (u32 column = columns.first + lane_index(); column < columns.end(); column += 32) {
    if (peek(history.readers[column]) != 0) faults |= kWriteBeforeRelease;
    if (peek(history.released_by[column]) > seen) faults |= kUnfencedWrite;
  }
  return faults;
}

__forceinline__ void record_write(History& history, Columns columns) {
  const u32 next_commit = peek(history.commits) + 1;
#pragma unroll 1
  for (u32 column = columns.first + lane_index(); column < columns.end(); column += 32) {
    poke(history.written_by[column], next_commit);
  }
}

__forceinline__ void record_commit(History& history) {
  if (lane_index() == 0) poke(history.commits, peek(history.commits) + 1);
}

// A load covers 32 columns, so each lane looks after one.
__forceinline__ u32 load_faults(const History& history, u32 first_column) {
  const u32 commit = peek(history.written_by[first_column + lane_index()]);
  if (commit > peek(history.commits)) return kLoadBeforeCompletion;
  return commit > peek(history.commits_seen[this_warp()]) ? kUnfencedLoad : 0U;
}

__forceinline__ void record_load(History& history, u32 first_column) {
  atomicOr(&history.readers[first_column + lane_index()], 1U << this_warp());
}

__noinline__ void release_columns() {
  Machine* machine = enter(Entry::fence_before);
  if (!machine) return;
  History& history = machine->history;
  const u32 release = from_lane(lane_index() == 0 ? atomicAdd(&history.releases, 1U) + 1 : 0, 0);
  const u32 self = 1U << this_warp();
#pragma unroll 1
  for (u32 column = lane_index(); column < kColumns; column += 32) {
    if ((peek(history.readers[column]) & self) == 0) continue;
    atomicMax(&history.released_by[column], release);
    atomicAnd(&history.readers[column], ~self);
  }
  publish();
}

__noinline__ void acquire_columns() {
  Machine* machine = enter(Entry::fence_after);
  if (!machine) return;
  History& history = machine->history;
  publish();
  if (lane_index() == 0) {
    poke(history.commits_seen[this_warp()], peek(history.commits));
    poke(history.releases_seen[this_warp()], peek(history.releases));
  }
  publish();
}

}  // namespace ingot::test::model
