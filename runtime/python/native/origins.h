// The runtime names sizes, strides and pointers, but the caller gave tensors.
#pragma once

#include <initializer_list>

#include "runtime/base/error.h"
#include "runtime/python/native/gil.h"

namespace ingot::python {

// Which tensor gave one of the runtime's fields.
struct Origin {
  std::string_view field;
  std::string_view tensor;
};

// Runs `action` without the GIL. If it refuses a field, that field's tensor is refused instead.
template <class Action>
auto in_runtime(std::initializer_list<Origin> origins, Action action) {
  try {
    const GilRelease release;
    return action();
  } catch (const Error& error) {
    for (const auto& [field, tensor] : origins) {
      if (error.argument() != field) continue;
      refuse(tensor, "does not suit: its {} {}", field,
             std::string_view(error.what()).substr(field.size() + 3));
    }
    throw;
  }
}

// The same, where an operator has a function of its own that finds the tensor and throws.
template <void (*kRethrow)(const Error&), class Action>
auto in_terms_of_tensors(Action action) {
  try {
    const GilRelease release;
    return action();
  } catch (const Error& error) {
    kRethrow(error);
    throw;
  }
}

}  // namespace ingot::python
