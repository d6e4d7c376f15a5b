// Instructions by which threads meet: those of a warp, a block, a cluster, or one kernel and the next.
#include <algorithm>

#include "tests/emulator/grid.h"
#include "tests/emulator/instructions.h"

namespace ingot::emulator {
namespace {

// The lane to read, and whether it is in range.
using Source = std::pair<s32, bool> (*)(s32 lane, s32 by, s32 segment, s32 bound);

template <Source kSource>
void shuffle(Warp& warp, Operands operands) {
  if (!warp.gather(operands.back())) return;
  const Operands inputs = operands.last(4);
  const Lanes<u32> values = warp.read<u32>(inputs[0]);
  const Lanes<s32> by = warp.read<s32>(inputs[1]);
  const Lanes<s32> control = warp.read<s32>(inputs[2]);
  Lanes<u32> results;
  Lanes<u32> in_range;
  for (u32 lane = 0; lane < kWarpSize; ++lane) {
    const s32 segment = control[lane] >> 8 & 31;
    const s32 first = static_cast<s32>(lane) & segment;
    const auto [source, valid] =
        kSource(static_cast<s32>(lane), by[lane] & 31, segment, first | (control[lane] & 31 & ~segment));
    results[lane] = values[valid ? static_cast<u32>(source) : lane];
    in_range[lane] = valid ? 1 : 0;
  }
  warp.write(operands[0], results);
  if (operands.size() == 6) warp.write(operands[1], in_range);
}

std::pair<s32, bool> lane_above(s32 lane, s32 by, s32 /*segment*/, s32 bound) {
  return {lane + by, lane + by <= bound};
}
std::pair<s32, bool> lane_below(s32 lane, s32 by, s32 /*segment*/, s32 bound) {
  return {lane - by, lane - by >= bound};
}
std::pair<s32, bool> lane_across(s32 lane, s32 by, s32 /*segment*/, s32 bound) {
  return {lane ^ by, (lane ^ by) <= bound};
}
std::pair<s32, bool> lane_named(s32 lane, s32 by, s32 segment, s32 bound) {
  const s32 source = (lane & segment) | (by & ~segment);
  return {source, source <= bound};
}

Action decode_shuffle(Opcode& opcode) {
  if (!opcode.take("b32")) return {};
  if (opcode.take("up")) return shuffle<lane_below>;
  if (opcode.take("down")) return shuffle<lane_above>;
  if (opcode.take("bfly")) return shuffle<lane_across>;
  if (opcode.take("idx")) return shuffle<lane_named>;
  return {};
}

// Each lane gets `result(values, lanes)` of the lanes in its mask.
template <class Result>
Action across_members(Result result) {
  return [=](Warp& warp, Operands operands) {
    if (!warp.gather(operands[2])) return;
    const Lanes<u32> values = warp.read<u32>(operands[1]);
    const Lanes<u32> masks = warp.read<u32>(operands[2]);
    Lanes<u32> results;
    for (u32 lane = 0; lane < kWarpSize; ++lane)
      results[lane] = lane != 0 && masks[lane] == masks[lane - 1] ? results[lane - 1]
                                                                  : result(values, masks[lane] & warp.active);
    warp.write(operands[0], results);
  };
}

template <class Combine>
Action reduction(Combine combine, u32 identity = 0) {
  return across_members([=](const Lanes<u32>& values, u32 lanes) {
    u32 total = identity;
    for_each_bit(lanes, [&](u32 lane) { total = combine(total, values[lane], lane); });
    return total;
  });
}

void match_any(Warp& warp, Operands operands) {
  if (!warp.gather(operands[2])) return;
  const Lanes<u32> values = warp.read<u32>(operands[1]);
  Lanes<u32> results{};
  for (u32 other = 0; other < kWarpSize; ++other) {
    for (u32 lane = 0; lane < kWarpSize; ++lane) results[lane] |= u32{values[lane] == values[other]} << other;
  }
  for (u32 lane = 0; lane < kWarpSize; ++lane)
    results[lane] &= warp.read<u32>(operands[2], lane) & warp.active;
  warp.write(operands[0], results);
}

void elect(Warp& warp, Operands operands) {
  if (!warp.gather(operands[2])) return;
  Lanes<u32> elected{};
  elected[warp.first_active()] = 1;
  warp.write_all(operands[0], warp.first_active());
  warp.write(operands[1], elected);
}

Action decode_within_warp(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (name == "shfl") return decode_shuffle(opcode);
  if (name == "elect") return elect;
  if (name == "match" && opcode.take("any") && opcode.take("b32")) return match_any;
  if (name == "vote" && opcode.take("ballot") && opcode.take("b32"))
    return reduction([](u32 total, u32 vote, u32 lane) { return total | (vote & 1) << lane; });
  if (name != "redux") return {};
  if (opcode.take("add") && !opcode.take_any({"s32", "u32"}).empty())
    return reduction([](u32 total, u32 value, u32) { return total + value; });
  if (opcode.take("max") && opcode.take("u32"))
    return reduction([](u32 total, u32 value, u32) { return std::max(total, value); });
  if (opcode.take("min") && opcode.take("u32"))
    return reduction([](u32 total, u32 value, u32) { return std::min(total, value); }, ~0U);
  if (opcode.take("or") && opcode.take("b32"))
    return reduction([](u32 total, u32 value, u32) { return total | value; });
  return {};
}

// The operands are the barrier and, optionally, its threads. Returns it once the warp may go on.
const Barrier* pass_barrier(Warp& warp, Operands operands, const Operand* vote = nullptr) {
  if (!warp.gather()) return nullptr;
  Block& block = warp.block;
  const u32 index = warp.read<u32>(operands[0], warp.first_active());
  if (index >= block.barriers.size()) fail("there is no barrier %u", index);
  Barrier& barrier = block.barriers[index];
  if (!warp.barrier_phase) {
    warp.barrier_phase = barrier.phase;
    const u32 threads = operands.size() > 1 ? warp.uniform(operands[1]) : 0;
    if (threads % kWarpSize != 0) fail("a barrier counts whole warps, not %u threads", threads);
    barrier.expected = threads / kWarpSize;
    ++barrier.arrived;
    barrier.voters += static_cast<u32>(std::popcount(warp.active));
    if (vote != nullptr) barrier.votes += static_cast<u32>(std::popcount(warp.where(*vote)));
    if (barrier.settle(block.live_warps)) ++block.cluster.events;
  }
  if (warp.barrier_phase == barrier.phase) {
    warp.hold(warp.active);
    return nullptr;
  }
  warp.barrier_phase.reset();
  return &barrier;
}

void arrive_in_cluster(Warp& warp, Operands /*operands*/) {
  if (!warp.gather()) return;
  Cluster& cluster = warp.block.cluster;
  warp.cluster_phase = cluster.barrier.phase;
  ++cluster.barrier.arrived;
  if (cluster.barrier.settle(cluster.live_warps())) ++cluster.events;
}

Action decode_barrier(Opcode& opcode) {
  opcode.take("aligned");
  if (opcode.take("warp") && opcode.take("sync"))
    return [](Warp& warp, Operands operands) { warp.gather(operands[0]); };
  if (opcode.take("cluster")) {
    opcode.take_ordering();
    if (opcode.take("arrive")) return arrive_in_cluster;
    if (!opcode.take("wait")) return {};
    return [](Warp& warp, Operands) {
      if (warp.cluster_phase == warp.block.cluster.barrier.phase) warp.hold(warp.active);
    };
  }
  if (opcode.take("sync")) return [](Warp& warp, Operands operands) { pass_barrier(warp, operands); };
  const std::string_view combination = opcode.take_any({"and", "or"});
  if (!opcode.take("red") || !opcode.take("pred")) return {};
  return [all = combination == "and"](Warp& warp, Operands operands) {
    if (const Barrier* barrier =
            pass_barrier(warp, operands.subspan(1, operands.size() - 2), &operands.back()))
      warp.write_all(operands[0], u32{all ? barrier->all : barrier->any});
  };
}

}  // namespace

Action decode_collective(Opcode& opcode) {
  const std::string_view name = opcode.name;
  if (name == "bar" || name == "barrier") return decode_barrier(opcode);
  if (name == "exit") return [](Warp& warp, Operands) { warp.exit(); };
  if (name == "globaltimer") {
    return [](Warp& warp, Operands operands) {
      warp.write_all(operands[0], warp.block.machine.nanoseconds);
      warp.note_poll();
    };
  }
  if (name == "griddepcontrol" && opcode.take("wait")) {
    return [](Warp& warp, Operands) {
      if (!warp.block.cluster.grid.is_first()) warp.hold(warp.active);
    };
  }
  if (name == "griddepcontrol" && opcode.take("launch_dependents"))
    return [](Warp& warp, Operands) { warp.block.cluster.grid.release_next(warp.block); };
  if (!opcode.take("sync")) return {};
  if (name == "setmaxnreg" && !opcode.take_any({"inc", "dec"}).empty() && opcode.take("aligned") &&
      opcode.take("u32"))
    return [](Warp& warp, Operands) { warp.gather(); };
  return decode_within_warp(opcode);
}

}  // namespace ingot::emulator
