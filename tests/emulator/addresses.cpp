#include "tests/emulator/addresses.h"

#include <cinttypes>

namespace ingot::emulator {
namespace {

constexpr u64 kWindowMask = u64{0xF} << 60;

void check_alignment(u64 address, u32 alignment) {
  if ((address & (alignment - 1)) != 0)
    fail("misaligned address: %#" PRIx64 " is no multiple of %u", address, alignment);
}

bool is_shared(Space space) { return space == Space::block || space == Space::cluster; }

// Where most lanes probably are, if one has this address.
Window likely_window(Block& block, Space space, u64 address) {
  const u64 window = address & kWindowMask;
  if (is_shared(space) || (space == Space::generic && window == kSharedWindow)) {
    return {(is_shared(space) ? 0 : kSharedWindow) + in_block(block.rank, kReservedSharedBytes),
            block.shared.size() - kReservedSharedBytes, block.shared.data() + kReservedSharedBytes};
  }
  std::vector<u8>& params = block.cluster.grid.launch.params;
  if (space == Space::generic && window == kParamWindow) return {kParamWindow, params.size(), params.data()};
  return block.machine.memory.window_near(address);
}

}  // namespace

Space take_space(Opcode& opcode) {
  if (opcode.take("global")) return Space::global;
  if (opcode.take("shared::cluster")) return Space::cluster;
  if (!opcode.take_any({"shared", "shared::cta"}).empty()) return Space::block;
  opcode.take_any({"param", "local"});
  return Space::generic;
}

u32 shared_address(const Warp& warp, Space space, const Operand& operand, u32 lane) {
  const u64 whole = warp.address(operand, lane);
  const auto address = static_cast<u32>(whole);
  if (!is_shared(space) && (whole & kWindowMask) != kSharedWindow)
    fail("%#" PRIx64 " is not in shared memory", whole);
  if (space == Space::block && address >> kRankShift != warp.block.rank)
    fail("out of bounds: %#x is not in this block's shared memory", address);
  return address;
}

u8* shared_at(Block& from, u32 address, u32 bytes, u32 alignment) {
  check_alignment(address, alignment);
  const u32 rank = address >> kRankShift;
  if (rank >= from.launch.cluster) fail("out of bounds: the cluster has no block %u", rank);
  Block& owner = from.cluster.blocks[rank];
  if (owner.live_warps == 0 && &owner != &from)
    fail("access to the shared memory of block %u, which has exited", owner.index);
  const u32 offset = offset_in_block(address);
  if (offset < kReservedSharedBytes || u64{offset} + bytes > owner.shared.size()) {
    fail("out of bounds: %u bytes at %u of shared memory, which is from %u to %zu", bytes, offset,
         kReservedSharedBytes, owner.shared.size());
  }
  return &owner.shared[offset];
}

u8* locate(Warp& warp, Space space, const Operand& operand, u32 lane, u32 bytes, u32 alignment) {
  const u64 address = warp.address(operand, lane);
  const u64 kind = space == Space::generic ? address & kWindowMask : 0;
  if (is_shared(space) || kind == kSharedWindow)
    return shared_at(warp.block, shared_address(warp, space, operand, lane), bytes, alignment);
  check_alignment(address, alignment);
  if (kind == 0) return warp.block.machine.memory.at(address, bytes);
  const u64 local_bytes = warp.program.local_bytes;
  const Window window = kind == kLocalWindow
                            ? Window{kLocalWindow, local_bytes, warp.local.data() + lane * local_bytes}
                            : likely_window(warp.block, space, address);
  if (!window.holds(address, bytes))
    fail("out of bounds: %u bytes at the generic address %#" PRIx64, bytes, address);
  return window.at(address);
}

Lanes<u8*> locate(Warp& warp, Space space, const Operand& operand, u32 bytes) {
  static std::array<u8, 32> nowhere;
  Lanes<u64> addresses;
  for (u32 lane = 0; lane < kWarpSize; ++lane) addresses[lane] = warp.address(operand, lane);
  const Window window = likely_window(warp.block, space, addresses[warp.first_active()]);
  const u64 limit = window.bytes < bytes ? 0 : window.bytes - bytes + 1;
  const u64 active = warp.active;
  u64 elsewhere = 0;
  Lanes<u64> places;
  for (u64 lane = 0; lane < kWarpSize; ++lane) {
    const u64 offset = addresses[lane] - window.first;
    elsewhere |= (u64{offset >= limit} | u64{(offset & (bytes - 1)) != 0}) << lane;
    places[lane] = (active >> lane & 1) != 0 ? reinterpret_cast<u64>(window.data) + offset
                                             : reinterpret_cast<u64>(nowhere.data());
  }
  auto pointers = std::bit_cast<Lanes<u8*>>(places);
  for_each_bit(static_cast<u32>(elsewhere & active),
               [&](u32 lane) { pointers[lane] = locate(warp, space, operand, lane, bytes, bytes); });
  return pointers;
}

}  // namespace ingot::emulator
