// Checks that the host sides of all operators make. Each throws Error(invalid_argument), naming the argument.
#pragma once

#include <cstdint>

#include "ingot/runtime.h"
#include "runtime/base/error.h"

namespace ingot {

// A call that is being prepared may leave pointers for later.
enum class Nulls { refused, allowed };

inline void check_pointer(std::string_view name, const void* pointer, std::uintptr_t alignment, Nulls nulls) {
  if (pointer == nullptr && nulls == Nulls::refused) refuse(name, "must not be null");
  if ((reinterpret_cast<std::uintptr_t>(pointer) & (alignment - 1)) != 0) {
    refuse(name, "must be aligned to {} bytes, but it is {}", alignment, pointer);
  }
}

inline void check_range(std::string_view name, std::int64_t value, std::int64_t min, std::int64_t max,
                        std::int64_t unit = 1) {
  if (value < min) refuse(name, "must be at least {}, not {}", min, value);
  if (value > max) refuse(name, "must be at most {}, not {}", max, value);
  if (value % unit != 0) refuse(name, "must be a multiple of {}, not {}", unit, value);
}

inline void check_launch(const Launch& launch) {
  if (launch.max_sms < 0) refuse("max_sms", "must not be negative, but it is {}", launch.max_sms);
}

template <class Enum>
void check_enum(std::string_view name, Enum value, Enum last, std::string_view allowed) {
  if (value < Enum{} || value > last) refuse(name, "must be {}, not {}", allowed, static_cast<int>(value));
}

}  // namespace ingot
