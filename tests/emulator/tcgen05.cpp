// Blackwell's tensor cores, for one block or a pair. A warp's copies, MMAs and commits are checked when it
// issues them, and run later, in order.
#include <cstring>
#include <utility>

#include "tests/emulator/addresses.h"
#include "tests/emulator/mbarrier.h"
#include "tests/emulator/tcgen05_mma.h"
#include "tests/emulator/tcgen05_store.h"

namespace ingot::emulator {
namespace {

constexpr u32 kDescriptorVersion = 1;

// The blocks that an instruction works on. The even one of a pair issues for both.
std::vector<Block*> group_of(Warp& warp, u32 blocks) {
  Block& block = warp.block;
  if (blocks == 1) return {&block};
  if (block.rank % 2 != 0 || block.rank + 1 == block.launch.cluster)
    fail("block %u leads no pair", block.index);
  Block& partner = block.cluster.blocks[block.rank + 1];
  if (partner.live_warps == 0) fail("the pair's other block has exited");
  return {&block, &partner};
}

// A commit covers only its own thread's work.
u32 issuing_lane(Warp& warp) {
  const u32 lane = warp.first_active();
  if (warp.active != 1U << lane || warp.issuing_lane.value_or(lane) != lane)
    fail("second issuer: only one lane of a warp may issue");
  return *(warp.issuing_lane = lane);
}

// The specification aligns only the lane. The column's alignment is a precaution.
u32 column_of(u32 address, u32 alignment) {
  if (address >> 16 != 0 || address % alignment != 0) fail("misaligned tensor address %#x", address);
  return address;
}

// Runs `work(block, operands)` later for each block of the group. `read` gives the operands' bytes in shared
// memory, which must stay as they are until then.
template <class Read, class Work>
void issue(Warp& warp, const std::vector<Block*>& group, Columns columns, bool accumulates, Read read,
           Work work) {
  for (Block* block : group) {
    block->tensor_memory.issue_write(columns, accumulates, warp.fenced_at);
    const auto finish = [block, columns, read, work, operands = read(*block)] {
      if (read(*block) != operands)
        fail("operand changed in shared memory before the tensor cores had read it");
      work(*block, operands);
      block->tensor_memory.finish_write(columns);
    };
    warp.block.cluster.defer(warp, finish, true);
  }
}

void count_multiply(const std::vector<Block*>& group, const Mma& mma) {
  Counts& counts = group[0]->machine.counts;
  ++counts.multiplies;
  counts.multiply_adds += group.size() * kTensorLanes * mma.sums.count * mma.length;
  counts.largest_n = std::max<u64>(counts.largest_n, mma.sums.count);
  for (Block* block : group) counts.busy_blocks += std::exchange(block->has_multiplied, true) ? 0U : 1U;
}

void multiply(Warp& warp, Operands operands, Element kind, u32 scale_block, u32 blocks) {
  const u32 lane = issuing_lane(warp);
  const std::vector<Block*> group = group_of(warp, blocks);
  const auto address = [&](u32 operand) { return static_cast<u32>(warp.address(operands[operand], lane)); };
  Mma mma(kind, scale_block, blocks, warp.read<u32>(operands[3], lane), warp.block.launch.program->target);
  mma.sums.first = column_of(address(0), 4);
  mma.accumulates = warp.where(operands.back()) != 0;
  for (u32 i = 0; mma.scaled && i < 2; ++i) {
    Columns& scales = (i == 0 ? mma.a_scales : mma.b_scales).columns;
    // The top bits may repeat the scale's byte.
    scales.first = column_of(bits(address(4 + i), 0, 29), 2);
    if (scales.overlaps(mma.sums)) fail("the accumulator overlaps its scales");
    for (const Block* block : group) block->tensor_memory.check_allocated(scales);
  }
  // A is in tensor memory if its operand is an address, and so has 32 bits.
  std::optional<Columns> stored;
  if (!operands[1].wide) {
    if (kind != Element::f16) fail("only 16-bit values are supported as A in tensor memory");
    stored = Columns{column_of(address(1), 4), mma.row_bytes / 4};
    if (stored->overlaps(mma.sums)) fail("the accumulator overlaps A");
  }
  // Each block has its own rows of A, and its share of B.
  const auto read = [group, stored, row_bytes = mma.row_bytes, n = mma.sums.count / blocks,
                     a = stored ? 0 : warp.read<u64>(operands[1], lane),
                     b = warp.read<u64>(operands[2], lane)](Block& block) {
    std::vector<u8> bytes;
    bytes.reserve((kTensorLanes + n * group.size()) * row_bytes);
    if (stored) {
      read_stored_matrix(block.tensor_memory, *stored, bytes);
    } else {
      read_matrix(block, a, kDescriptorVersion, kTensorLanes, row_bytes, bytes);
    }
    for (const Block* holder : group) read_matrix(*holder, b, kDescriptorVersion, n, row_bytes, bytes);
    return bytes;
  };
  for (Block* block : group) {
    if (stored) block->tensor_memory.issue_write(*stored, true, warp.fenced_at);
  }
  issue(warp, group, mma.sums, mma.accumulates, read, [mma, stored](Block& block, std::span<const u8> bytes) {
    if (stored) block.tensor_memory.finish_write(*stored);
    const u32 bytes_of_a = kTensorLanes * mma.row_bytes;
    mma.run(block.tensor_memory, bytes.first(bytes_of_a), bytes.subspan(bytes_of_a));
  });
  count_multiply(group, mma);
}

Action decode_multiply(Opcode& opcode, u32 blocks) {
  const bool scaled = opcode.take("block_scale");
  const std::string_view name = scaled ? opcode.take_any({"kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"})
                                       : opcode.take_any({"kind::f8f6f4", "kind::f16"});
  const Element kind = name == "kind::f16"      ? Element::f16
                       : name.ends_with("f6f4") ? Element::e4m3
                                                : Element::e2m1;
  opcode.take_any({"block32", "scale_vec::2X", "scale_vec::1X"});
  const u32 scale_block = !scaled ? 0 : opcode.take_any({"block16", "scale_vec::4X"}).empty() ? 32 : 16;
  if (opcode.groups != std::vector<u32>(scale_block != 0 ? 7 : 5, 1)) return {};
  return [=](Warp& warp, Operands operands) { multiply(warp, operands, kind, scale_block, blocks); };
}

// 32 lines of 16 bytes, into four columns of each quarter of the lanes.
void copy_scales(Warp& warp, Operands operands, u32 blocks) {
  const u32 lane = issuing_lane(warp);
  const Columns columns{column_of(static_cast<u32>(warp.address(operands[0], lane)), 4), 4};
  const auto read = [source = warp.read<u64>(operands[1], lane)](const Block& block) {
    std::vector<u8> bytes;
    read_matrix(block, source, kDescriptorVersion, 32, 16, bytes);
    return bytes;
  };
  issue(warp, group_of(warp, blocks), columns, false, read,
        [columns](Block& block, std::span<const u8> bytes) {
          for (std::size_t column = 0; column < columns.count; ++column) {
            TensorMemory::Cells& cells = block.tensor_memory.cells(columns.first + static_cast<u32>(column));
            for (std::size_t i = 0; i < cells.size(); ++i)
              std::memcpy(&cells[i], &bytes[i % 32 * 16 + column * 4], sizeof(u32));
          }
        });
  ++warp.block.machine.counts.scale_copies;
}

void commit(Warp& warp, Operands operands, Space space) {
  const u32 lane = issuing_lane(warp);
  const u32 barrier = shared_address(warp, space, operands[0], lane);
  const u32 ranks = operands.size() > 1 ? warp.read<u16>(operands[1], lane) : 1U << (barrier >> kRankShift);
  const auto arrive = [&block = warp.block, barrier, ranks] {
    for_each_bit(ranks, [&](u32 rank) { signal_mbarrier(block, in_block(rank, barrier), 1); });
  };
  warp.block.cluster.defer(warp, arrive, true);
}

// With 32x32b a thread gets a lane's columns. With 16x256b the warp gets 16 lanes, laid out as an MMA's
// result.
Action decode_tensor_load(Opcode& opcode) {
  const u32 count = opcode.groups.at(0);
  const bool fragments = opcode.take("16x256b");
  if ((!fragments && !opcode.take("32x32b")) ||
      !opcode.take("x" + std::to_string(fragments ? count / 4 : count)) || !opcode.take("b32"))
    return {};
  return [=](Warp& warp, Operands operands) {
    if (!warp.gather()) return;
    const u32 address = warp.uniform(operands[count]);
    const u32 first_lane = address >> 16;
    if (first_lane / 32 != warp.index % 4 || first_lane % (fragments ? 16 : 32) != 0)
      fail("wrong lanes: warp %u cannot reach lane %u", warp.index, first_lane);
    const Columns columns{bits(address, 0, 15), fragments ? 2 * count : count};
    TensorMemory& memory = warp.block.tensor_memory;
    memory.load(columns, warp.index, warp.fenced_at);
    for (u32 i = 0; i < count; ++i) {
      Lanes<u32> values;
      if (fragments) {
        for (u32 lane = 0; lane < kWarpSize; ++lane)
          values[lane] = memory.cells(columns.first + i / 4 * 8 + lane % 4 * 2 +
                                      i % 2)[first_lane + i / 2 % 2 * 8 + lane / 4];
      } else {
        std::copy_n(&memory.cells(columns.first + i)[first_lane], kWarpSize, values.begin());
      }
      warp.write(operands[i], values);
    }
  };
}

// Each block of a pair allocates for itself.
Action decode_whole_warp(Opcode& opcode) {
  if (opcode.take("ld")) return decode_tensor_load(opcode);
  if (opcode.take("st")) return decode_tensor_store(opcode);
  const auto gathered = [](auto step) {
    return [=](Warp& warp, Operands operands) {
      if (warp.gather()) step(warp, operands, warp.block.tensor_memory);
    };
  };
  if (opcode.take("wait::ld")) return gathered([](Warp&, Operands, TensorMemory&) {});
  if (opcode.take("wait::st"))
    return gathered([](Warp& warp, Operands, TensorMemory& memory) { memory.wait_for_stores(warp.index); });
  if (opcode.take("relinquish_alloc_permit"))
    return gathered([](Warp&, Operands, TensorMemory& memory) { memory.forgo_allocation(); });
  if (!opcode.take("b32")) return {};
  const bool exclusive = opcode.take("exclusive");
  if (opcode.take("dealloc")) {
    return gathered([exclusive](Warp& warp, Operands operands, TensorMemory& memory) {
      memory.free({warp.uniform(operands[0]), warp.uniform(operands[1])}, exclusive);
    });
  }
  if (!opcode.take("alloc")) return {};
  return gathered([exclusive, space = take_space(opcode)](Warp& warp, Operands operands,
                                                          TensorMemory& memory) {
    const u32 base = memory.allocate(warp.uniform(operands[1]), exclusive, warp.block.launch.program->target);
    const u32 address = shared_address(warp, space, operands[0], warp.first_active());
    std::memcpy(shared_at(warp.block, address, sizeof(base), sizeof(base)), &base, sizeof(base));
  });
}

Action decode_in_group(Opcode& opcode, u32 blocks) {
  if (opcode.take("sync")) return opcode.take("aligned") ? decode_whole_warp(opcode) : Action{};
  if (opcode.take("mma")) return decode_multiply(opcode, blocks);
  if (opcode.take("cp")) {
    if (!opcode.take("32x128b") || !opcode.take("warpx4")) return {};
    return [=](Warp& warp, Operands operands) { copy_scales(warp, operands, blocks); };
  }
  if (!opcode.take("commit") || !opcode.take("mbarrier::arrive::one") || !opcode.take("b64")) return {};
  opcode.take("multicast::cluster");
  return [space = take_space(opcode)](Warp& warp, Operands operands) { commit(warp, operands, space); };
}

}  // namespace

Action decode_tcgen05(Opcode& opcode) {
  if (opcode.name != "tcgen05") return {};
  if (opcode.take("fence::before_thread_sync"))
    return [](Warp& warp, Operands) { warp.block.tensor_memory.fence_before_sync(warp.index); };
  if (opcode.take("fence::after_thread_sync"))
    return [](Warp& warp, Operands) { warp.fenced_at = TensorMemory::fence_after_sync(); };
  return decode_in_group(opcode, opcode.take_any({"cta_group::1", "cta_group::2"}) == "cta_group::2" ? 2 : 1);
}

}  // namespace ingot::emulator
