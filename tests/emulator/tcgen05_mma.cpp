#include "tests/emulator/tcgen05_mma.h"

#include <numeric>

#include "tests/emulator/formats.h"

namespace ingot::emulator {
namespace {

constexpr u32 kLongestK = 128;
constexpr u32 kMostScalesPerRow = 8;

template <class T>
using PerLane = std::array<T, kTensorLanes>;

// The specification wants UE4M3's top bit clear, and does not say what happens otherwise.
double scale_of(TensorMemory& memory, const Mma& mma, const Scales& scales, u32 row, u32 index) {
  if (!mma.scaled) return 1;
  const u32 byte = scales.first_byte + index;
  const u32 code = memory.cells(scales.columns.first + byte / 4 * scales.word_stride + row / 32)[row % 32] >>
                       byte % 4 * 8 &
                   0xFF;
  if (mma.ue4m3_scales) return E4m3::widen(std::min(code, 0x7FU));
  return code == 0xFF ? NAN : std::bit_cast<double>(u64{code + 1023 - 127} << 52);
}

// K, where the target and the size of the group have it.
u32 length_of(Element element, bool scaled, u32 blocks, u32 descriptor, u32 target) {
  const u32 plain = values_per_row(element);
  const u32 code = scaled ? bits(descriptor, 3, 3) * 2 + bits(descriptor, 31, 31) : bits(descriptor, 29, 29);
  if (code == 0) return plain;
  if (element == Element::e4m3 && code == 1 && target == 107) return 64;
  if (element == Element::e2m1 && code == 1 && (target == 103 || target == 107)) return 96;
  if (element == Element::e2m1 && code == 2 && target == 107 && blocks == 2) return 128;
  fail("bad shape: sm_%u has no such K as %#x asks for, with cta_group::%u", target, descriptor, blocks);
}

}  // namespace

Scales::Scales(u32 rows, u32 per_row, u32 from_byte)
    : first_byte(from_byte),
      word_stride(round_up(rows, 128) / 32),
      columns{0, (from_byte + per_row - 1) / 4 * word_stride + round_up(rows, 32) / 32} {}

Mma::Mma(Element kind, u32 scale_block, u32 blocks, u32 descriptor, u32 target)
    : element(kind == Element::f16 && bits(descriptor, 7, 9) == 1 ? Element::bf16 : kind),
      length(length_of(element, scale_block != 0, blocks, descriptor, target)),
      row_bytes(length * kOperandRowBytes / values_per_row(element)),
      block(scale_block != 0 ? scale_block : length),
      scaled(scale_block != 0),
      sums{0, bits(descriptor, 17, 22) * 8} {
  const auto field = [&](u32 first, u32 last) { return bits(descriptor, first, last); };
  // Sparsity, saturation, negation, transposition, and reserved bits.
  bool known = field(0, 2) == 0 && field(6, 6) == 0 && field(13, 16) == 0;
  // FP4's version of sparsity. The specification wants 1 on sm_107a, where CUTLASS gives dense MMAs 0.
  known = known && (field(12, 12) == 0 || (element == Element::e2m1 && target == 107));
  known = known && field(7, 11) == (element == Element::e2m1 || element == Element::bf16 ? 1 | 1 << 3 : 0);
  if (scaled) {
    const u32 per_row = length / block;
    a_scales = {kTensorLanes, per_row, field(29, 30)};
    b_scales = {sums.count, per_row, field(4, 5)};
    ue4m3_scales = field(23, 23) == 0;
    // They start where those of some MMA would, in a row of equal MMAs.
    known = known && field(24, 26) == 0 && (block == 16 || !ue4m3_scales) &&
            (a_scales.first_byte | b_scales.first_byte) % std::gcd(per_row, 4U) == 0;
  } else {
    known = known && field(3, 5) == 2 && field(23, 23) == 0 && field(30, 31) == 0;
  }
  if (!known) fail("bad instruction descriptor %#x", descriptor);
  const u32 m = field(24, 28) * 16;
  if (m != blocks * kTensorLanes || sums.count == 0 || sums.count > 256 ||
      sums.count % (blocks == 2 || (!scaled && length == 64) ? 16 : 8) != 0)
    fail("bad shape: M is %u and N is %u, for cta_group::%u", m, sums.count, blocks);
}

// The hardware's rounding is not documented. This sums each block in FP32, and rounds their scaled total
// once.
void Mma::run(TensorMemory& memory, std::span<const u8> a, std::span<const u8> b) const {
  const u32 blocks = length / block;
  alignas(64) std::array<float, std::size_t{256} * kLongestK> rows;
  alignas(64) std::array<PerLane<float>, kLongestK> columns;
  alignas(64) std::array<PerLane<double>, kMostScalesPerRow> row_scales;
  widen(element, a, rows.data());
  for (u32 m = 0; m < kTensorLanes; ++m) {
    for (u32 k = 0; k < length; ++k) columns[k][m] = rows[m * length + k];
    for (u32 i = 0; i < blocks; ++i) row_scales[i][m] = scale_of(memory, *this, a_scales, m, i);
  }
  widen(element, b, rows.data());
  for (u32 n = 0; n < sums.count; ++n) {
    TensorMemory::Cells& cells = memory.cells(sums.first + n);
    if (!accumulates) cells.fill(0);
    alignas(64) PerLane<double> totals;
    for (u32 m = 0; m < kTensorLanes; ++m) totals[m] = std::bit_cast<float>(cells[m]);
    for (u32 i = 0; i < blocks; ++i) {
      alignas(64) PerLane<float> products{};
      add_products(products, &columns[std::size_t{i} * block], &rows[n * length + i * block], block);
      const double scale = scale_of(memory, *this, b_scales, n, i);
      for (u32 m = 0; m < kTensorLanes; ++m)
        totals[m] = std::fma(row_scales[i][m] * scale, products[m], totals[m]);
    }
    for (u32 m = 0; m < kTensorLanes; ++m)
      cells[m] = std::bit_cast<u32>(canonical(static_cast<float>(totals[m])));
  }
}

}  // namespace ingot::emulator
