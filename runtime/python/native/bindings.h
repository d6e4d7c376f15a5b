// The parts of the extension module ingot_kernels._core.
#pragma once

#include <nanobind/nanobind.h>

#include <utility>

#include "ingot/runtime.h"

namespace ingot::python {

namespace nb = nanobind;

// A method whose positional arguments may each be None, so that it is the method that refuses one, by name.
template <std::size_t kArguments, class Type, class Method>
void define_taking_none(Type& type, const char* name, Method method) {
  [&]<std::size_t... kEach>(std::index_sequence<kEach...>) {
    type.def(name, method, ((void)kEach, nb::arg().none())...);
  }
  (std::make_index_sequence<kArguments>());
}

nb::class_<Runtime> bind_runtime(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_workspaces(nb::module_& module);
void bind_built_in_calls(nb::module_& module);
void bind_communicators(nb::module_& module, nb::class_<Runtime>& runtime);
void bind_user_operators(nb::module_& module, nb::class_<Runtime>& runtime);

}  // namespace ingot::python
