// mma.sync and wgmma. A warp computes its own 16 rows when it issues them, so a missing wait goes unseen.
#include <algorithm>
#include <cstring>

#include "tests/emulator/formats.h"
#include "tests/emulator/instructions.h"
#include "tests/emulator/matrix.h"

namespace ingot::emulator {
namespace {

constexpr u32 kWarpRows = 16;

// Lane l holds word l % 4 of half a row, in row l / 4 of each eight. The registers go down, then across.
std::vector<u8> rows_in_registers(const Warp& warp, Operands registers) {
  const std::size_t groups = registers.size() / 2;
  std::vector<u8> bytes(groups * 8 * kOperandRowBytes);
  for (std::size_t i = 0; i < registers.size(); ++i) {
    const Lanes<u32> words = warp.read<u32>(registers[i]);
    for (std::size_t row = 0; row < 8; ++row)
      std::memcpy(&bytes[(i % groups * 8 + row) * kOperandRowBytes + i / groups * 16], &words[4 * row], 16);
  }
  return bytes;
}

// In register i, lane l has row l / 4 of the upper or lower eight, and one of columns 2 * (l % 4) and the
// next. `before` may be empty.
void multiply_in_warp(Warp& warp, Element element, std::span<const u8> a, std::span<const u8> b,
                      Operands before, Operands after) {
  const u32 length = values_per_row(element);
  std::array<float, std::size_t{kWarpRows} * 32> rows;
  std::array<std::array<float, kWarpRows>, 32> columns;
  widen(element, a, rows.data());
  for (u32 row = 0; row < kWarpRows; ++row) {
    for (u32 k = 0; k < length; ++k) columns[k][row] = rows[row * length + k];
  }
  for (std::size_t first = 0; first < after.size(); first += 4) {
    widen(element, b.subspan(2 * first * kOperandRowBytes, std::size_t{8} * kOperandRowBytes), rows.data());
    std::array<std::array<float, kWarpRows>, 8> sums{};
    for (u32 n = 0; n < sums.size(); ++n)
      add_products(sums[n], columns.data(), &rows[std::size_t{n} * length], length);
    for (u32 i = 0; i < 4; ++i) {
      Lanes<float> values = before.empty() ? Lanes<float>{} : warp.read<float>(before[first + i]);
      for (u32 lane = 0; lane < kWarpSize; ++lane)
        values[lane] = canonical(values[lane] + sums[lane % 4 * 2 + i % 2][i / 2 * 8 + lane / 4]);
      warp.write(after[first + i], values);
    }
  }
}

std::optional<Element> take_elements(Opcode& opcode) {
  const std::string_view type = opcode.take_any({"e4m3", "f16", "bf16"});
  if (type.empty() || !opcode.take(type) || !opcode.take("f32")) return {};
  return type == "e4m3" ? Element::e4m3 : type == "f16" ? Element::f16 : Element::bf16;
}

Action decode_wgmma(Opcode& opcode, Element element) {
  const u32 count = opcode.groups.at(0);
  const u32 a_count = opcode.groups.at(1);
  if (!opcode.take("m64n" + std::to_string(2 * count) + "k" + std::to_string(values_per_row(element))))
    return {};
  return [=](Warp& warp, Operands operands) {
    if (!warp.gather()) return;
    // B, whether to accumulate, two signs, and the transpositions.
    const Operands rest = operands.subspan(count + a_count);
    for (std::size_t i = 2; i < rest.size(); ++i) {
      if (warp.read<u32>(rest[i], 0) != (i < 4 ? 1 : 0))
        fail("negated and transposed operands are not supported");
    }
    std::vector<u8> a;
    std::vector<u8> b;
    if (a_count == 1) {
      const u64 whole = warp.read<u64>(operands[count], 0);
      read_matrix(warp.block, whole + u64{warp.index % 4 * kWarpRows / 8} * bits(whole, 32, 45), 0, kWarpRows,
                  kOperandRowBytes, a);
    } else {
      a = rows_in_registers(warp, operands.subspan(count, a_count));
    }
    read_matrix(warp.block, warp.read<u64>(rest[0], 0), 0, 2 * count, kOperandRowBytes, b);
    multiply_in_warp(warp, element, a, b, operands.first(warp.where(rest[1]) != 0 ? count : 0),
                     operands.first(count));
  };
}

}  // namespace

Action decode_hopper_mma(Opcode& opcode) {
  if ((opcode.name != "mma" && opcode.name != "wgmma") || !opcode.take("sync") || !opcode.take("aligned"))
    return {};
  if (!opcode.take_any({"fence", "commit_group", "wait_group"}).empty())
    return [](Warp& warp, Operands) { warp.gather(); };
  const std::optional<Element> element = take_elements(opcode);
  if (!element) return {};
  if (opcode.take("mma_async")) return decode_wgmma(opcode, *element);
  if (!opcode.take("m16n8k" + std::to_string(values_per_row(*element))) || !opcode.take("row") ||
      !opcode.take("col") || !opcode.take("f32"))
    return {};
  return [element = *element](Warp& warp, Operands operands) {
    if (!warp.gather()) return;
    multiply_in_warp(warp, element, rows_in_registers(warp, operands.subspan(4, 4)),
                     rows_in_registers(warp, operands.subspan(8, 2)), operands.last(4), operands.first(4));
  };
}

}  // namespace ingot::emulator
