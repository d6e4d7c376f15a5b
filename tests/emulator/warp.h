// Thirty-two threads. Those at one instruction run it together, and those furthest back go first, which
// brings them together again. Nothing else holds them in step, as on the hardware.
#pragma once

#include <bit>
#include <memory>
#include <type_traits>

#include "tests/emulator/copy_groups.h"
#include "tests/emulator/program.h"

namespace ingot::emulator {

struct Block;

template <class Body>
void for_each_bit(u32 mask, Body body) {
  for (; mask != 0; mask &= mask - 1) body(static_cast<u32>(std::countr_zero(mask)));
}

class Warp {
 public:
  Warp(Block& of_block, u32 of_index);

  // For the scheduler.
  [[nodiscard]] bool ready() const;
  // Whether it got anywhere but round a loop that polls.
  bool run(u32 instructions);
  // Lets the lanes that have polled look again. Whether there are any.
  bool wake();
  [[nodiscard]] std::string place(u32 at) const;
  [[nodiscard]] std::string places() const;

  // For instructions. Only the active lanes are written.
  template <class T>
  [[nodiscard]] T read(const Operand& operand, u32 lane) const {
    const Slot* slots = operand.constant != nullptr ? operand.constant : &registers_[operand.slot];
    if constexpr (sizeof(T) == 8) {
      return std::bit_cast<T>(slots[0].words[lane] | u64{slots[1].words[lane]} << 32);
    } else if constexpr (sizeof(T) == 4) {
      return std::bit_cast<T>(slots->words[lane]);
    } else {
      return static_cast<T>(slots->words[lane]);
    }
  }

  template <class T>
  [[nodiscard]] Lanes<T> read(const Operand& operand) const {
    Lanes<T> values;
    for (u32 lane = 0; lane < kWarpSize; ++lane) values[lane] = read<T>(operand, lane);
    return values;
  }

  template <class T>
  void write(const Operand& operand, const Lanes<T>& values) {
    if constexpr (std::is_floating_point_v<T>) {
      write(operand, std::bit_cast<Lanes<std::conditional_t<sizeof(T) == 8, u64, u32>>>(values));
    } else {
      write_words(operand.slot, [&](u32 lane) { return static_cast<u32>(values[lane]); });
      if (!operand.wide) return;
      write_words(operand.slot + 1,
                  [&](u32 lane) { return static_cast<u32>(static_cast<u64>(values[lane]) >> 32); });
    }
  }

  template <class T>
  void write_all(const Operand& operand, T value) {
    Lanes<T> values;
    values.fill(value);
    write(operand, values);
  }

  [[nodiscard]] u64 address(const Operand& operand, u32 lane) const {
    const auto offset = static_cast<u64>(operand.offset);
    return operand.wide ? read<u64>(operand, lane) + offset
                        : static_cast<u32>(read<u32>(operand, lane) + offset);
  }

  // The active lanes in which the predicate holds.
  [[nodiscard]] u32 where(const Operand& predicate) const;
  [[nodiscard]] u32 first_active() const { return static_cast<u32>(std::countr_zero(active)); }
  // Of an operand that must be the same in all active lanes.
  [[nodiscard]] u32 uniform(const Operand& operand) const;

  // These lanes stop being active, and try the instruction again once something has changed in the cluster.
  void hold(u32 lanes) {
    held_ |= lanes;
    active &= ~lanes;
  }
  // Hold lanes until all of the warp, or all of their own mask, are here. Whether any are left to go on.
  bool gather();
  bool gather(const Operand& members);
  // The lanes give way at the end of their loop, since they may be waiting for others.
  void note_poll() { polled_ = true; }
  void exit();

  Block& block;
  const Program& program;
  const u32 index;
  u32 live;
  u32 active = 0;
  u32 pc = 0;
  u32 pace = 0;                      // its chance in 16 of taking a turn
  std::optional<u32> barrier_phase;  // in which it arrived at the barrier that it now waits at
  u32 cluster_phase = 0;             // likewise
  u64 fenced_at = 0;                 // as TensorMemory counts time
  std::optional<u32> issuing_lane;   // of tcgen05 work
  CopyGroups copies;
  CopyGroups bulk_stores;
  std::vector<u8> local;

 private:
  static constexpr u64 kNotHeld = 0;

  struct Path {
    u32 pc;
    u32 lanes;
    u64 held_at = kNotHeld;  // the cluster's count of events
    bool resting = false;
  };

  template <class Word>
  void write_words(u32 slot, Word word) {
    Lanes<u32>& to = registers_[slot].words;
    Lanes<u32> words;
    for (u32 lane = 0; lane < kWarpSize; ++lane) words[lane] = word(lane);
    for (u32 lane = 0; active != ~0U && lane < kWarpSize; ++lane) {
      const u32 kept = (active >> lane & 1) - 1;
      words[lane] = (words[lane] & ~kept) | (to[lane] & kept);
    }
    for (u32 lane = 0; lane < kWarpSize; ++lane) to[lane] = words[lane];
  }

  [[nodiscard]] bool can_run(const Path& path) const;
  void park(const Path& path);
  void follow(u32 lanes, u32 meeting, u32& instructions);

  std::unique_ptr<Slot[]> registers_;
  std::vector<Path> paths_;  // in the order of their instructions
  u32 held_ = 0;
  bool polled_ = false;
};

// Throws Fault for an unknown name.
Preset special_register(const std::string& name);

}  // namespace ingot::emulator
