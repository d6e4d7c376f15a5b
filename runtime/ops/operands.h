// A call's arrays, as its declaration describes them, and the checks that follow. ingot/ingot.h explains the
// declarations. Each check throws Error(invalid_argument), naming the argument.
#pragma once

#include <array>
#include <span>

#include "ingot/sampling.h"
#include "runtime/engine/argument_checks.h"
#include "runtime/ops/formats.h"

namespace ingot::ops {

// One of the call's fields.
struct Stride {
  const char* name = nullptr;
  std::int64_t* value = nullptr;  // null if the array is always dense there
  std::int64_t max = 0;           // 0 for the usual limit
  bool in_bytes = false;
};

using Aliases = std::array<std::string_view, 2>;

struct Operand {
  std::string_view name;
  const void* data;
  Number type;
  std::array<std::int64_t, 3> shape;  // groups, rows and columns; 1 for any that it lacks
  int rank;
  const char* meaning;  // such as "[m, k]"
  std::int64_t alignment = bytes_of(type);
  std::int64_t row_alignment = alignment;
  Stride group_stride{};
  Stride row_stride{};  // with a layout, of the index that is not contiguous
  Stride column_stride{};
  ScaleLayout* layout = nullptr;
  bool written = false;
  bool optional = false;
  bool used = true;
  const char* condition = nullptr;  // under which it is used
  Aliases aliases{};
};

inline constexpr std::size_t kMostOperands = 32;

template <std::size_t kCount>
struct Operands {
  static_assert(kCount <= kMostOperands);

  bool empty;  // whether the call has nothing to do
  std::array<Operand, kCount> list;
};

// Checks the strides, the pointers and that nothing written overlaps anything else. A stride of 0 is replaced
// by the dense one.
void check_operands(std::span<const Operand> operands, bool empty, Nulls nulls);

// `allowed` has a bit for each value.
template <class Enum>
void check_choice(std::string_view name, Enum choice, std::uint32_t allowed, std::string_view names) {
  const auto value = static_cast<std::uint32_t>(choice);
  if (value >= 32 || (allowed >> value & 1) == 0)
    refuse(name, "must be {}, not {}", names, static_cast<int>(choice));
}

// Rounds up. A tensor's shape can make `part` 0 before anything has checked it.
constexpr std::int64_t parts_of(std::int64_t size, std::int64_t part) {
  return part > 0 ? (size + part - 1) / part : 0;
}

inline void replace(std::string_view name, std::optional<std::uint64_t> value, RandomState& state) {
  if (!value) return;
  if (state.words != nullptr) refuse(name, "was prepared with words, so a launch cannot give it a value");
  state.value = *value;
}

}  // namespace ingot::ops
