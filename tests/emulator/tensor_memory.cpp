#include "tests/emulator/tensor_memory.h"

#include <algorithm>
#include <bit>

namespace ingot::emulator {
namespace {

// Orders the steps of all blocks, since the leader of a pair writes its partner's columns.
u64 tick() {
  static u64 time = 0;
  return ++time;
}

}  // namespace

u32 TensorMemory::allocate(u32 count, bool exclusive, u32 target) {
  const u32 capacity = exclusive && target == 107 ? 576 : 512;
  if (count < 32 || count > capacity || (exclusive ? count % 32 != 0 : !std::has_single_bit(count)))
    fail("bad allocation size: %u columns", count);
  if (!may_allocate_) fail("allocation after the block has given up its right to one");
  const bool may_share = allocations_.empty() || (!exclusive && !exclusive_);
  exclusive_ = exclusive;
  cells_.resize(capacity);
  columns_.resize(capacity);
  // From the far end, to catch a kernel that takes the base for 0.
  for (u32 end = capacity; may_share && end >= count; end -= count) {
    const Columns columns{end - count, count};
    if (std::ranges::any_of(allocations_, [&](Columns other) { return other.overlaps(columns); })) continue;
    std::fill_n(&columns_[columns.first], count, Column{});
    for (u32 index = columns.first; index < end; ++index) cells_[index].fill(~0U);
    return allocations_.emplace_back(columns).first;
  }
  fail("deadlock: the block itself holds the columns that it waits for");
}

void TensorMemory::free(Columns columns, bool exclusive) {
  if (exclusive != exclusive_ || std::erase(allocations_, columns) == 0)
    fail("mismatched deallocation of %u columns from %u", columns.count, columns.first);
  for (u32 index = columns.first; index < columns.end(); ++index) {
    if (columns_[index].unfinished_writes != 0)
      fail("deallocation before completion: column %u is yet to be written", index);
  }
}

void TensorMemory::check_freed() const {
  if (!allocations_.empty())
    fail("leak: the block exits with %u columns of tensor memory", allocations_[0].count);
}

void TensorMemory::check_allocated(Columns columns) const {
  if (std::ranges::none_of(allocations_, [&](Columns each) {
        return each.first <= columns.first && columns.end() <= each.end();
      }))
    fail("out of bounds: %u columns of tensor memory from %u are not allocated", columns.count,
         columns.first);
}

// One is enough, since a load may run past an MMA's N.
void TensorMemory::check_written(Columns columns) const {
  if (std::none_of(columns_.begin() + columns.first, columns_.begin() + columns.end(),
                   [](const Column& each) { return each.written; }))
    fail("unwritten columns: %u from %u", columns.count, columns.first);
}

void TensorMemory::fence_before_sync(u32 warp) {
  const u64 now = tick();
  for (Column& column : columns_) {
    if (((column.readers & ~column.storers) >> warp & 1) == 0) continue;
    column.readers &= ~(1U << warp);
    column.released_at = now;
  }
}

u64 TensorMemory::fence_after_sync() { return tick(); }

void TensorMemory::issue_write(Columns columns, bool accumulates, u64 fenced_at) {
  check_allocated(columns);
  if (accumulates) check_written(columns);
  for (u32 index = columns.first; index < columns.end(); ++index) {
    Column& column = columns_[index];
    if (column.storers != 0) fail("unfinished store of column %u", index);
    if (column.readers != 0)
      fail("write before release: warp %d has loaded column %u, and not fenced",
           std::countr_zero(column.readers), index);
    if (column.released_at > fenced_at) fail("unfenced write of column %u", index);
    ++column.unfinished_writes;
    column.written = true;
  }
}

void TensorMemory::finish_write(Columns columns) {
  const u64 now = tick();
  for (u32 index = columns.first; index < columns.end(); ++index) {
    --columns_[index].unfinished_writes;
    columns_[index].written_at = now;
  }
}

void TensorMemory::load(Columns columns, u32 warp, u64 fenced_at) {
  check_allocated(columns);
  check_written(columns);
  for (u32 index = columns.first; index < columns.end(); ++index) {
    Column& column = columns_[index];
    if (column.unfinished_writes != 0) fail("load before completion of column %u", index);
    if (column.written_at > fenced_at) fail("unfenced load of column %u", index);
    column.readers |= 1U << warp;
  }
}

void TensorMemory::store(Columns columns, u32 warp, u64 fenced_at) {
  check_allocated(columns);
  for (u32 index = columns.first; index < columns.end(); ++index) {
    Column& column = columns_[index];
    if (column.unfinished_writes != 0) fail("store before completion: an MMA still uses column %u", index);
    if (column.written_at > fenced_at) fail("unfenced store of column %u", index);
    column.written = true;
    column.readers |= 1U << warp;
    column.storers |= 1U << warp;
  }
}

void TensorMemory::wait_for_stores(u32 warp) {
  for (Column& column : columns_) column.storers &= ~(1U << warp);
}

}  // namespace ingot::emulator
