#include "tests/emulator/mbarrier.h"

#include <cstring>

#include "tests/emulator/addresses.h"

namespace ingot::emulator {
namespace {

constexpr s64 kMostCounted = (1 << 20) - 1;

// It lies in the kernel's own eight bytes, so overwriting those spoils it.
struct Mbarrier {
  u64 arrivals : 20;
  u64 pending : 20;
  u64 bytes : 21;  // plus kMostCounted
  u64 parity : 1;
  u64 poisoned : 2;
};

u8* mbarrier_at(Block& from, u32 address) {
  return shared_at(from, address, sizeof(Mbarrier), sizeof(Mbarrier));
}

Mbarrier read_mbarrier(const u8* place) {
  Mbarrier barrier{};
  std::memcpy(&barrier, place, sizeof(barrier));
  if (barrier.poisoned != 0 || barrier.arrivals == 0) fail("the mbarrier is not initialised");
  return barrier;
}

void initialise(Block& block, u32 address, u32 arrivals) {
  if (arrivals == 0 || arrivals > kMostCounted) fail("an mbarrier cannot count %u arrivals", arrivals);
  const Mbarrier barrier{arrivals & u32{kMostCounted}, arrivals & u32{kMostCounted}, kMostCounted, 0, 0};
  std::memcpy(mbarrier_at(block, address), &barrier, sizeof(barrier));
}

// It may block for as long as it likes, so here it never fails.
Action wait_action(Space space) {
  return [=](Warp& warp, Operands operands) {
    const Lanes<u8*> places = locate(warp, space, operands[1], sizeof(Mbarrier));
    u32 waiting = 0;
    for_each_bit(warp.active, [&](u32 lane) {
      waiting |= u32{read_mbarrier(places[lane]).parity == (warp.read<u32>(operands[2], lane) & 1)} << lane;
    });
    warp.hold(waiting);
    warp.write_all(operands[0], 1U);
  };
}

}  // namespace

void signal_mbarrier(Block& from, u32 address, u32 arrivals, s64 bytes) {
  u8* const place = mbarrier_at(from, address);
  Mbarrier barrier = read_mbarrier(place);
  bytes += static_cast<s64>(barrier.bytes) - kMostCounted;
  if (arrivals > barrier.pending) fail("more arrivals than the mbarrier's phase expects");
  if (bytes < -kMostCounted || bytes > kMostCounted) fail("the mbarrier's count of bytes overflows");
  barrier.pending = (barrier.pending - arrivals) & u32{kMostCounted};
  barrier.bytes = static_cast<u64>(bytes + kMostCounted) % (1U << 21);
  if (barrier.pending == 0 && bytes == 0) {
    barrier.pending = barrier.arrivals;
    barrier.parity = barrier.parity == 0;
    ++from.cluster.events;
  }
  std::memcpy(place, &barrier, sizeof(barrier));
}

Action decode_mbarrier(Opcode& opcode) {
  if (opcode.name != "mbarrier" || !opcode.take("b64")) return {};
  const Space space = take_space(opcode);
  opcode.take_ordering();
  if (opcode.take("try_wait")) return opcode.take("parity") ? wait_action(space) : Action{};
  const bool initialises = opcode.take("init");
  const bool arrives = opcode.take("arrive");
  const bool expects = opcode.take("expect_tx");
  if (initialises == (arrives || expects)) return {};
  return [=](Warp& warp, Operands all) {
    // An arrival's result is of use only to waits that name no parity.
    const Operands operands = all.subspan(arrives ? 1 : 0);
    for_each_bit(warp.active, [&](u32 lane) {
      const u32 address = shared_address(warp, space, operands[0], lane);
      const u32 count = operands.size() > 1 ? warp.read<u32>(operands[1], lane) : 1;
      if (initialises) return initialise(warp.block, address, count);
      signal_mbarrier(warp.block, address, expects ? u32{arrives} : count, expects ? count : 0);
    });
  };
}

}  // namespace ingot::emulator
