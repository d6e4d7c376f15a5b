// What a call runs on: the runtime, or a communicator.
#pragma once

#include "ingot/communicator.h"
#include "runtime/python/native/tensor.h"

namespace ingot::python {

// A copy, which outlives a destroy() on another thread.
Communicator open_communicator(nb::handle object);

template <class Target>
decltype(auto) target_of(nb::handle object) {
  if constexpr (std::is_same_v<Target, Runtime>) {
    return nb::cast<Runtime&>(object);
  } else {
    return open_communicator(object);
  }
}

inline Placement placement_on(const Runtime& /*runtime*/) { return {}; }
inline Placement placement_on(const Communicator& communicator) {
  return {communicator.device(), "the workspace"};
}

}  // namespace ingot::python
