// Python's numbers and strings. A value of the wrong type is refused by its argument's name.
#pragma once

#include <string>
#include <string_view>

#include "runtime/python/native/bindings.h"

namespace ingot::python {

bool is_tensor(nb::handle value);

// These refuse a tensor, which would convert by waiting for its GPU.
std::int64_t integer_of(std::string_view name, nb::handle value);
std::int32_t saturated_integer_of(std::string_view name, nb::handle value);
std::uint64_t word_of(std::string_view name, nb::handle value);  // signed or unsigned
double real_of(std::string_view name, nb::handle value);

// Valid while the string lives.
std::string_view view_of(std::string_view name, nb::handle value);

std::string type_name_of(nb::handle value);

// Paths and compilers' logs need not be UTF-8.
nb::str python_text(std::string_view text);

// The keywords that every call takes; the device and the stream are left to the tensors.
Launch launch_options(nb::handle pdl, nb::handle max_sms, nb::handle program);

}  // namespace ingot::python
