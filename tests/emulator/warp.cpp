#include "tests/emulator/warp.h"

#include <algorithm>
#include <utility>

#include "tests/emulator/grid.h"

namespace ingot::emulator {
namespace {

u32 coordinate(u32 index, const Extent& extent, u32 axis) {
  for (u32 before = 0; before < axis; ++before) index /= extent[before];
  return index < extent[axis] ? index : index % extent[axis];
}

}  // namespace

Preset special_register(const std::string& name) {
  if (name == "%laneid") return [](const Warp&, u32 lane) { return lane; };
  if (name == "%cluster_ctarank") return [](const Warp& warp, u32) { return warp.block.rank; };
  if (name == "%cluster_nctarank") return [](const Warp& warp, u32) { return warp.block.launch.cluster; };
  const std::string_view vector = std::string_view(name).substr(0, name.size() - 1);
  if (const auto axis = static_cast<u32>(name.back() - 'x'); axis < 3) {
    if (vector == "%tid.") {
      return [axis](const Warp& warp, u32 lane) {
        return coordinate(warp.index * kWarpSize + lane, warp.block.launch.threads, axis);
      };
    }
    if (vector == "%ctaid.")
      return [axis](const Warp& warp, u32) {
        return coordinate(warp.block.index, warp.block.launch.blocks, axis);
      };
    if (vector == "%ntid.") return [axis](const Warp& warp, u32) { return warp.block.launch.threads[axis]; };
    if (vector == "%nctaid.") return [axis](const Warp& warp, u32) { return warp.block.launch.blocks[axis]; };
  }
  fail("unknown name %s", name.c_str());
}

Warp::Warp(Block& of_block, u32 of_index)
    : block(of_block),
      program(*block.launch.program),
      index(of_index),
      live(~0U >> (kWarpSize - std::min(volume(block.launch.threads) - index * kWarpSize, kWarpSize))),
      active(live),
      local(std::size_t{kWarpSize} * program.local_bytes, kPoison),
      registers_(std::make_unique_for_overwrite<Slot[]>(program.register_count)),
      paths_{{0, live}} {
  for (const auto& [operand, preset] : program.presets) {
    Lanes<u64> values;
    for (u32 lane = 0; lane < kWarpSize; ++lane) values[lane] = preset(*this, lane);
    write(operand, values);
  }
}

bool Warp::can_run(const Path& path) const { return !path.resting && path.held_at != block.cluster.events; }

bool Warp::ready() const {
  return std::ranges::any_of(paths_, [&](const Path& path) { return can_run(path); });
}

bool Warp::wake() {
  bool any = false;
  for (Path& path : paths_) any = std::exchange(path.resting, false) || any;
  return any;
}

void Warp::park(const Path& path) {
  if (path.lanes == 0) return;
  const auto later = std::ranges::lower_bound(paths_, path.pc, {}, &Path::pc);
  if (later == paths_.end() || later->pc != path.pc) {
    paths_.insert(later, path);
  } else {
    *later = {path.pc, path.lanes | later->lanes, kNotHeld, path.resting && later->resting};
  }
}

bool Warp::run(u32 instructions) {
  while (instructions != 0) {
    const auto path = std::ranges::find_if(paths_, [&](const Path& each) { return can_run(each); });
    if (path == paths_.end()) return false;
    pc = path->pc;
    const u32 lanes = path->lanes;
    const auto ahead = paths_.erase(path);
    follow(lanes, ahead == paths_.end() ? ~0U : ahead->pc, instructions);
  }
  return true;
}

// Until the lanes part, are held, or may meet others.
void Warp::follow(u32 lanes, u32 meeting, u32& instructions) {
  while (instructions != 0 && pc != meeting) {
    --instructions;
    const Instruction& instruction = program.code[pc];
    active = lanes;
    if (instruction.guard) active = where(*instruction.guard) ^ (instruction.negated ? lanes : 0);
    if (active == 0) {
      ++pc;
    } else if (instruction.action) {
      instruction.action(*this, instruction.operands);
      const u32 held = std::exchange(held_, 0);
      if (held != 0) park({pc, held, block.cluster.events});
      lanes &= live & ~held;
      ++pc;
      if (lanes == 0) return;
    } else {
      const bool resting = instruction.target <= pc && std::exchange(polled_, false);
      if (active == lanes && !resting && paths_.empty()) {
        pc = instruction.target;
        continue;
      }
      park({instruction.target, active, kNotHeld, resting});
      return park({pc + 1, lanes & ~active});
    }
  }
  park({pc, lanes});
}

u32 Warp::where(const Operand& predicate) const {
  const Lanes<u32> words = read<u32>(predicate);
  u32 lanes = 0;
  for (u32 lane = 0; lane < kWarpSize; ++lane) lanes |= (words[lane] & 1) << lane;
  return lanes & active;
}

u32 Warp::uniform(const Operand& operand) const {
  const auto value = static_cast<u32>(address(operand, first_active()));
  for_each_bit(active, [&](u32 lane) {
    if (static_cast<u32>(address(operand, lane)) != value)
      fail("diverged warp: lane %u has another operand", lane);
  });
  return value;
}

bool Warp::gather() {
  if (active != live) hold(active);
  return active != 0;
}

bool Warp::gather(const Operand& members) {
  const u32 absent = live & ~active;
  if (absent == 0) return true;
  for_each_bit(active, [&](u32 lane) {
    if ((read<u32>(members, lane) & absent) != 0) hold(1U << lane);
  });
  return active != 0;
}

void Warp::exit() {
  live &= ~active;
  ++block.cluster.events;
  if (live != 0) return;
  copies.land_all(~0U);
  bulk_stores.land_all(~0U);
  block.note_exit();
}

std::string Warp::place(u32 at) const {
  const Instruction& instruction = program.code[at];
  return "block " + std::to_string(block.index) + ", warp " + std::to_string(index) + ", line " +
         std::to_string(instruction.line) + ": " + std::string(instruction.text.substr(0, 120));
}

std::string Warp::places() const {
  std::string text;
  for (const Path& path : paths_)
    text += "\n  " + std::to_string(std::popcount(path.lanes)) + " lanes of " + place(path.pc);
  return text;
}

}  // namespace ingot::emulator
