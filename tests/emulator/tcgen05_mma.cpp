#include "tests/emulator/tcgen05_mma.h"

#include "tests/emulator/formats.h"

namespace ingot::emulator {
namespace {

constexpr u32 kLongestK = 64;
constexpr u32 kMostScalesPerRow = 4;

template <class T>
using PerLane = std::array<T, kTensorLanes>;

// The specification wants UE4M3's top bit clear, and does not say what happens otherwise.
double scale_of(TensorMemory& memory, const Mma& mma, const Scales& scales, u32 row, u32 index) {
  if (!mma.scaled) return 1;
  const u32 code =
      memory.cells(scales.columns.first + row / 32)[row % 32] >> 8 * (scales.first_byte + index) & 0xFF;
  if (mma.ue4m3_scales) return E4m3::widen(std::min(code, 0x7FU));
  return code == 0xFF ? NAN : std::bit_cast<double>(u64{code + 1023 - 127} << 52);
}

}  // namespace

Mma::Mma(Element kind, u32 scale_block, u32 blocks, u32 descriptor)
    : element(kind == Element::f16 && bits(descriptor, 7, 9) == 1 ? Element::bf16 : kind),
      block(scale_block != 0 ? scale_block : values_per_row(element)),
      scaled(scale_block != 0),
      sums{0, bits(descriptor, 17, 22) * 8} {
  const auto field = [&](u32 first, u32 last) { return bits(descriptor, first, last); };
  // Sparsity, saturation, negation, transposition, a longer K, and reserved bits.
  bool known = field(0, 3) == 0 && field(6, 6) == 0 && field(13, 16) == 0 && field(31, 31) == 0;
  known = known && field(7, 12) == (element == Element::e2m1 || element == Element::bf16 ? 1 | 1 << 3 : 0);
  if (scaled) {
    a_scales = {{0, kTensorLanes / 32}, field(29, 30)};
    b_scales = {{0, round_up(sums.count, 32) / 32}, field(4, 5)};
    ue4m3_scales = field(23, 23) == 0;
    // A row's scales are aligned within its word.
    known = known && field(24, 26) == 0 && (block == 16 || !ue4m3_scales) &&
            (a_scales.first_byte | b_scales.first_byte) % (values_per_row(element) / block) == 0;
  } else {
    known = known && field(4, 5) == 1 && field(23, 23) == 0 && field(29, 30) == 0;
  }
  if (!known) fail("bad instruction descriptor %#x", descriptor);
  const u32 m = field(24, 28) * 16;
  if (m != blocks * kTensorLanes || sums.count == 0 || sums.count > 256 || sums.count % (8 * blocks) != 0)
    fail("bad shape: M is %u and N is %u, for cta_group::%u", m, sums.count, blocks);
}

// The hardware's rounding is not documented. This sums each block in FP32, and rounds their scaled total
// once.
void Mma::run(TensorMemory& memory, std::span<const u8> a, std::span<const u8> b) const {
  const u32 length = values_per_row(element);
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
