// Dividing a layer's workspace among its steps.
#pragma once

#include <utility>

#include "runtime/ops/operands.h"

namespace ingot::ops {

// The base of a struct of offsets, in bytes.
struct WorkspaceParts {
  // Gives the bytes that the call uses. Throws Error(invalid_argument).
  [[nodiscard]] std::int64_t checked_against(std::int64_t given, std::string_view call) const {
    if (given < bytes)
      refuse("workspace_bytes", "must be at least {}, not {}; {}_workspace_bytes() gives that", bytes, given,
             call);
    return bytes;
  }

  std::int64_t bytes = 0;

 protected:
  std::int64_t take(std::int64_t size) { return std::exchange(bytes, bytes + parts_of(size, 256) * 256); }
  std::int64_t take_words(std::int64_t count) { return take(count * 4); }
};

struct Workspace {
  template <class T = void>
  [[nodiscard]] T* at(std::int64_t offset) const {
    return static_cast<T*>(static_cast<void*>(static_cast<std::byte*>(start) + offset));
  }

  void* start;
};

}  // namespace ingot::ops
