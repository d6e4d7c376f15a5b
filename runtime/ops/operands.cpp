#include "runtime/ops/operands.h"

#include <algorithm>
#include <new>

#include "runtime/engine/overlap.h"

namespace ingot::ops {
namespace {

// The kernels keep row strides in 32 bits, and TMA takes strides below 2^40 bytes.
constexpr std::int64_t kMaxRowStride = std::int64_t{1} << 31;
constexpr std::int64_t kMaxGroupStride = (std::int64_t{1} << 40) - 16;

// In elements, as are `dense` and `least`.
std::int64_t settle(const Operand& operand, const Stride& stride, std::int64_t dense, std::int64_t least) {
  if (stride.value == nullptr) return dense;
  const std::int64_t element = bytes_of(operand.type);
  const std::int64_t unit = stride.in_bytes ? element : 1;
  std::int64_t& value = *stride.value;
  if (value == 0) value = dense * unit;
  const std::int64_t usual = &stride == &operand.group_stride ? kMaxGroupStride : kMaxRowStride;
  check_range(stride.name, value, 0, stride.max != 0 ? stride.max : usual);
  if (value < least * unit) refuse(stride.name, "must be 0 or at least {}, not {}", least * unit, value);
  if (((stride.in_bytes ? value : value * element) & (operand.row_alignment - 1)) != 0) {
    if (stride.in_bytes)
      refuse(stride.name, "must be a multiple of {}, not {}", operand.row_alignment, value);
    refuse(stride.name, "must be a multiple of {} elements ({} bytes), not {}",
           operand.row_alignment / element, operand.row_alignment, value);
  }
  return unit == 1 ? value : value / unit;
}

// Of an array that is only read, so that its indices may nest in any order.
Footprint lay_out_freely(const Operand& operand) {
  const auto [groups, rows, columns] = operand.shape;
  const std::int64_t element = bytes_of(operand.type);
  std::array steps = {std::pair(settle(operand, operand.column_stride, 1, 0), columns),
                      std::pair(settle(operand, operand.row_stride, columns, 0), rows),
                      std::pair(settle(operand, operand.group_stride, rows * columns, 0), groups)};
  std::sort(steps.begin(), steps.end());
  Footprint footprint{element};
  for (const auto& [stride, count] : steps) footprint = footprint.times(count, stride * element);
  return footprint;
}

Footprint lay_out(const Operand& operand) {
  auto [groups, rows, columns] = operand.shape;
  const std::int64_t element = bytes_of(operand.type);
  if (operand.row_stride.value == nullptr) return {groups * rows * columns * element};
  if (operand.column_stride.value != nullptr) return lay_out_freely(operand);

  const bool transposed = operand.layout != nullptr && *operand.layout == ScaleLayout::mn_major;
  if (transposed) std::swap(rows, columns);
  const std::int64_t row = settle(operand, operand.row_stride, columns, columns);
  const Stride& given = operand.group_stride;
  if (given.value == nullptr || operand.rank < 3) {
    if (given.value != nullptr && *given.value != 0)
      refuse(given.name, "must be 0, since '{}' has no groups", operand.name);
    return Footprint{columns * element}.times(groups * rows, row * element);
  }
  // Transposed groups follow one another, or lie side by side in one array.
  const std::int64_t group = settle(operand, given, rows * row, transposed ? columns : rows * row);
  if (rows > 1 && groups > 1 && group < (rows - 1) * row + columns && row < (groups - 1) * group + columns)
    refuse(given.name, "must keep the groups from overlapping, which {} does not", group);
  return Footprint{columns * element}.times(rows, row * element).times(groups, group * element);
}

}  // namespace

void check_operands(std::span<const Operand> operands, bool empty, Nulls nulls) {
  // Not initialised, which would cost as much as the checks.
  alignas(Region) std::array<std::byte, kMostOperands * sizeof(Region)> storage;
  auto* const regions = reinterpret_cast<Region*>(storage.data());
  std::size_t count = 0;
  for (const Operand& operand : operands) {
    if (!operand.used) {
      if (operand.data != nullptr) refuse(operand.name, "must be null unless {}", operand.condition);
      continue;
    }
    const Footprint footprint = lay_out(operand);
    if (empty && footprint.extent == 0) continue;
    check_pointer(operand.name, operand.data, static_cast<std::uintptr_t>(operand.alignment),
                  empty || operand.optional || footprint.extent == 0 ? Nulls::allowed : nulls);
    if (operand.data != nullptr)
      new (&regions[count++]) Region{operand.name, operand.data, footprint, operand.written, operand.aliases};
  }
  check_overlaps(std::span(regions, count));
}

}  // namespace ingot::ops
