// A block's tensor memory, and the waits and fences that must surround its use. Columns pass from the warp
// that issues their writes to a reader by a commit, a barrier and fence::after_thread_sync, and back by
// fence::before_thread_sync, a barrier and fence::after_thread_sync. A step that breaks a rule
// throws Fault.
#pragma once

#include <array>
#include <vector>

#include "tests/emulator/fault.h"

namespace ingot::emulator {

constexpr u32 kTensorLanes = 128;

struct Columns {
  u32 first = 0;
  u32 count = 0;

  [[nodiscard]] u32 end() const { return first + count; }
  [[nodiscard]] bool overlaps(Columns other) const { return first < other.end() && other.first < end(); }
  bool operator==(const Columns&) const = default;
};

class TensorMemory {
 public:
  using Cells = std::array<u32, kTensorLanes>;

  u32 allocate(u32 count, bool exclusive, u32 target);
  void forgo_allocation() { may_allocate_ = false; }
  void free(Columns columns, bool exclusive);
  void check_freed() const;
  void check_allocated(Columns columns) const;

  void fence_before_sync(u32 warp);
  // Gives the time, which the warp's later steps must show.
  static u64 fence_after_sync();

  void issue_write(Columns columns, bool accumulates, u64 fenced_at);
  void finish_write(Columns columns);
  void load(Columns columns, u32 warp, u64 fenced_at);
  // A warp holds columns that it has stored as it does those that it has loaded, and must also wait for the
  // store. An MMA takes its left operand from it as it does an accumulator.
  void store(Columns columns, u32 warp, u64 fenced_at);
  void wait_for_stores(u32 warp);

  Cells& cells(u32 column) { return cells_[column]; }

 private:
  struct Column {
    u32 unfinished_writes = 0;
    bool written = false;
    u64 written_at = 0;
    u32 readers = 0;  // a bit for each warp that has loaded it since its last fence_before_sync()
    u64 released_at = 0;
    u32 storers = 0;  // those of them that have stored it, and not waited
  };

  void check_written(Columns columns) const;

  std::vector<Cells> cells_;
  std::vector<Column> columns_;
  std::vector<Columns> allocations_;
  bool may_allocate_ = true;
  bool exclusive_ = false;  // of the allocations
};

}  // namespace ingot::emulator
