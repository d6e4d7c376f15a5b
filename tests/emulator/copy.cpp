// Asynchronous copies. A destination in shared memory is poison from a copy's start to its late end, so a
// reader that comes too soon, or stays too long, gets NaN.
#include <cstring>

#include "tests/emulator/addresses.h"
#include "tests/emulator/mbarrier.h"
#include "tests/emulator/tensor_map.h"

namespace ingot::emulator {
namespace {

constexpr u32 kChunkBytes = 16;

template <class Body>
Action in_each_lane(Body body) {
  return [=](Warp& warp, Operands operands) {
    for_each_bit(warp.active, [&](u32 lane) { body(warp, operands, lane); });
  };
}

// A tensor map and coordinates, as operands name them. Of a gather's rows, it is the `nth`.
struct Box {
  Box(Warp& warp, Operands operands, u32 lane, std::optional<u32> nth = {}) {
    std::memcpy(&map, locate(warp, Space::generic, operands[0], lane, sizeof(map), 64), sizeof(map));
    const std::size_t rank = nth ? 2 : operands.size() - 1;
    if (map.mark != TensorMap::kMark || map.rank != rank)
      fail("that is no tensor map of %zu dimensions", rank);
    for (u32 axis = 0; axis < map.rank; ++axis) corner[axis] = warp.read<s32>(operands[1 + axis], lane);
    if (!nth) return;
    if (map.box[1] != 1) fail("a gather needs a box of one row");
    corner[1] = warp.read<s32>(operands[2 + *nth], lane);
  }

  // Gives `body` each chunk's offset from `address`, and what there is of it in global memory.
  template <class Body>
  void for_each_chunk(const GlobalMemory& memory, u32 address, Body body) const {
    const u32 row_bytes = map.row_bytes();
    u32 plain = address;
    for (const TensorMap::Row& row : map.rows(memory, corner)) {
      for (u32 byte = 0; byte < row_bytes; byte += kChunkBytes, plain += kChunkBytes) {
        const bool inside = byte >= row.first && byte < row.end;
        body(swizzled(plain, map.swizzle_bytes) - address, inside ? row.data + (byte - row.first) : nullptr,
             inside ? std::min(kChunkBytes, row.end - byte) : 0);
      }
    }
  }

  TensorMap map;
  Coordinates corner{};
};

struct Delivery {
  u32 address;
  u32 bytes;
  u32 alignment;
  u32 barrier;
  std::optional<u32> blocks;  // a mask of ranks, for a multicast
  bool pair = false;          // the barrier may be that of the other block of the destination's pair
};

// `fill` gets the destination in the host's memory.
template <class Fill>
void deliver(Warp& warp, const Delivery& delivery, Fill fill) {
  Block& block = warp.block;
  if (!delivery.blocks && (delivery.address ^ delivery.barrier) >> kRankShift > (delivery.pair ? 1 : 0))
    fail("the mbarrier is not in the block that the copy goes to");
  for_each_bit(delivery.blocks.value_or(1U << (delivery.address >> kRankShift)), [&](u32 rank) {
    const auto destination = [&block, delivery, rank] {
      return shared_at(block, in_block(rank, delivery.address), delivery.bytes, delivery.alignment);
    };
    const u32 barrier = in_block(delivery.pair ? (rank & ~1U) | (delivery.barrier >> kRankShift & 1) : rank,
                                 delivery.barrier);
    std::fill_n(destination(), delivery.bytes, kPoison);
    block.cluster.defer(warp, [&block, destination, fill, barrier, bytes = delivery.bytes] {
      fill(destination());
      signal_mbarrier(block, barrier, 0, -s64{bytes});
    });
  });
}

Action decode_bulk_load(Opcode& opcode, u32 rank) {
  const Space space = opcode.take("shared::cluster") ? Space::cluster
                      : opcode.take("shared::cta")   ? Space::block
                                                     : Space::generic;
  const bool multicast = opcode.take("multicast::cluster");
  const bool pair = rank != 0 && opcode.take_any({"cta_group::1", "cta_group::2"}) == "cta_group::2";
  const u32 gathered = rank == 2 && opcode.take("tile::gather4") ? 4 : 0;
  const u32 coordinates = gathered != 0 ? 1 + gathered : rank;
  const bool from_block = rank == 0 && space == Space::cluster && opcode.take("shared::cta");
  if (!from_block && !opcode.take("global")) return {};
  return in_each_lane([=](Warp& warp, Operands operands, u32 lane) {
    Machine& machine = warp.block.machine;
    const Operands rest = operands.subspan(rank != 0 ? 2 + coordinates : 3);
    Delivery delivery{shared_address(warp, space, operands[0], lane),      0,  rank != 0 ? 128 : kChunkBytes,
                      shared_address(warp, Space::cluster, rest[0], lane), {}, pair};
    if (multicast) delivery.blocks = warp.read<u16>(rest[1], lane);
    if (rank == 0) {
      const u32 bytes = delivery.bytes = warp.read<u32>(operands[2], lane);
      if (bytes % kChunkBytes != 0) fail("a bulk copy of %u bytes is no multiple of 16", bytes);
      const u8* const from =
          locate(warp, from_block ? Space::block : Space::global, operands[1], lane, bytes, kChunkBytes);
      deliver(warp, delivery, [from, bytes](u8* to) { std::memcpy(to, from, bytes); });
    }
    for (u32 nth = 0; rank != 0 && nth < std::max(gathered, 1U); ++nth, delivery.address += delivery.bytes) {
      const Box box(warp, operands.subspan(1, 1 + coordinates), lane,
                    gathered != 0 ? std::optional(nth) : std::nullopt);
      delivery.bytes = box.map.box_bytes();
      deliver(warp, delivery, [&machine, box, address = delivery.address](u8* to) {
        box.for_each_chunk(machine.memory, address, [&](u32 offset, const u8* from, u32 bytes) {
          if (bytes == kChunkBytes) return void(std::memcpy(to + offset, from, kChunkBytes));
          Copy{to + offset, from, bytes, kChunkBytes - bytes}.land();
        });
      });
    }
    machine.counts.bytes_delivered += u64{delivery.bytes} * std::max(gathered, 1U) *
                                      static_cast<u32>(std::popcount(delivery.blocks.value_or(1)));
  });
}

Action tensor_store_action(u32 rank) {
  return in_each_lane([=](Warp& warp, Operands operands, u32 lane) {
    const Box box(warp, operands.first(1 + rank), lane);
    const u32 address = shared_address(warp, Space::block, operands[1 + rank], lane);
    const u8* const from = shared_at(warp.block, address, box.map.box_bytes(), 128);
    box.for_each_chunk(warp.block.machine.memory, address, [&](u32 offset, u8* to, u32 bytes) {
      if (bytes != 0) warp.bulk_stores.start(lane, {to, from + offset, bytes});
    });
  });
}

Action decode_groups(Opcode& opcode, CopyGroups Warp::*groups) {
  if (opcode.take("commit_group")) return [=](Warp& warp, Operands) { (warp.*groups).commit(warp.active); };
  if (opcode.take("wait_all")) return [=](Warp& warp, Operands) { (warp.*groups).land_all(warp.active); };
  if (!opcode.take("wait_group")) return {};
  opcode.take("read");
  return [=](Warp& warp, Operands operands) {
    (warp.*groups).land_all_but(warp.active, warp.read<u32>(operands[0], 0));
  };
}

Action decode_bulk(Opcode& opcode) {
  u32 rank = 0;
  if (opcode.take("tensor")) {
    const std::string_view dimensions = opcode.take_any({"1d", "2d", "3d", "4d", "5d"});
    if (dimensions.empty()) return {};
    rank = static_cast<u32>(dimensions[0] - '0');
    opcode.take("tile");
  }
  opcode.take("L2::cache_hint");
  if (opcode.take("prefetch")) return opcode.take("L2") && opcode.take("global") ? do_nothing : Action{};
  if (opcode.take("mbarrier::complete_tx::bytes")) return decode_bulk_load(opcode, rank);
  if (!opcode.take("bulk_group")) return decode_groups(opcode, &Warp::bulk_stores);
  return rank != 0 && opcode.take("global") && opcode.take("shared::cta") ? tensor_store_action(rank)
                                                                          : Action{};
}

void start_thread_copies(Warp& warp, Operands operands) {
  const u32 size = warp.read<u32>(operands[2], 0);
  const Lanes<u8*> places = locate(warp, Space::block, operands[0], size);
  for_each_bit(warp.active, [&](u32 lane) {
    const u32 bytes = operands.size() > 3 ? warp.read<u32>(operands[3], lane) : size;
    if (bytes > size) fail("a copy of %u bytes cannot read %u", size, bytes);
    const u8* const from = bytes == 0 ? nullptr : locate(warp, Space::global, operands[1], lane, bytes, size);
    std::fill_n(places[lane], size, kPoison);
    warp.copies.start(lane, {places[lane], from, bytes, size - bytes});
  });
}

void arrive_after_copies(Warp& warp, Operands operands) {
  Lanes<u32> barriers{};
  for_each_bit(warp.active,
               [&](u32 lane) { barriers[lane] = shared_address(warp, Space::block, operands[0], lane); });
  warp.block.cluster.defer(warp, [&warp, barriers, lanes = warp.active, count = warp.copies.started()] {
    warp.copies.land_all(lanes, count);
    for_each_bit(lanes, [&](u32 lane) { signal_mbarrier(warp.block, barriers[lane], 1); });
  });
}

void store_async(Warp& warp, Operands operands, u32 lane) {
  std::array<u32, 4> words{};
  const Operands values = operands.subspan(1, operands.size() - 2);
  for (std::size_t i = 0; i < values.size(); ++i) words.at(i) = warp.read<u32>(values[i], lane);
  const auto bytes = static_cast<u32>(values.size() * sizeof(u32));
  deliver(warp,
          {shared_address(warp, Space::cluster, operands[0], lane),
           bytes,
           bytes,
           shared_address(warp, Space::cluster, operands.back(), lane),
           {}},
          [words, bytes](u8* to) { std::memcpy(to, words.data(), bytes); });
}

}  // namespace

Action decode_copy(Opcode& opcode) {
  if (!opcode.take("async")) return {};
  if (opcode.name == "st") {
    opcode.take("weak");
    opcode.take_any({"v2", "v4"});
    const bool known =
        opcode.take("shared::cluster") && opcode.take("mbarrier::complete_tx::bytes") && opcode.take("b32");
    return known ? in_each_lane(store_async) : Action{};
  }
  if (opcode.name != "cp") return {};
  if (opcode.take("bulk")) return decode_bulk(opcode);
  if (opcode.take("mbarrier")) {
    const bool known = opcode.take("arrive") && opcode.take("noinc") && take_space(opcode) == Space::block &&
                       opcode.take("b64");
    return known ? arrive_after_copies : Action{};
  }
  const bool hinted = opcode.take("L2::cache_hint");  // whose policy is the last operand
  if (opcode.take_any({"ca", "cg"}).empty()) return decode_groups(opcode, &Warp::copies);
  opcode.take("L2::128B");
  return opcode.take("global") && take_space(opcode) == Space::block
             ? Action([hinted](Warp& warp, Operands operands) {
                 start_thread_copies(warp, operands.first(operands.size() - (hinted ? 1 : 0)));
               })
             : Action{};
}

}  // namespace ingot::emulator
