#include "runtime/python/native/values.h"

#include <algorithm>

#include "runtime/base/error.h"

namespace ingot::python {
namespace {

[[noreturn]] void refuse_type(std::string_view name, std::string_view wanted, nb::handle value) {
  PyErr_Clear();
  refuse(name, "must be {}, not {}", wanted, type_name_of(value));
}

}  // namespace

bool is_tensor(nb::handle value) {
  // Spares plain numbers a failed look-up, which is slow.
  if (PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr())) return false;
  return nb::hasattr(value, "__dlpack__");
}

std::int64_t integer_of(std::string_view name, nb::handle value) {
  if (value.is(Py_False)) return 0;
  if (!PyLong_Check(value.ptr()) && is_tensor(value)) refuse_type(name, "a whole number on the host", value);
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) refuse(name, "must fit int64");
  if (number == -1 && PyErr_Occurred() != nullptr) refuse_type(name, "a whole number", value);
  return number;
}

std::int32_t saturated_integer_of(std::string_view name, nb::handle value) {
  return static_cast<std::int32_t>(std::clamp<std::int64_t>(integer_of(name, value), INT32_MIN, INT32_MAX));
}

std::uint64_t word_of(std::string_view name, nb::handle value) {
  if (PyLong_Check(value.ptr())) {
    const std::uint64_t word = PyLong_AsUnsignedLongLong(value.ptr());
    if (word != UINT64_MAX || PyErr_Occurred() == nullptr) return word;
    PyErr_Clear();
    if (value > nb::int_(0)) refuse(name, "must fit 64 bits");
  }
  return static_cast<std::uint64_t>(integer_of(name, value));
}

double real_of(std::string_view name, nb::handle value) {
  if (!PyFloat_Check(value.ptr()) && is_tensor(value)) refuse_type(name, "a number on the host", value);
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) refuse_type(name, "a number", value);
  return number;
}

std::string_view view_of(std::string_view name, nb::handle value) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) refuse_type(name, "a string", value);
  return {text, static_cast<std::size_t>(size)};
}

std::string type_name_of(nb::handle value) { return value.is_none() ? "None" : nb::inst_name(value).c_str(); }

nb::str python_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

Launch launch_options(nb::handle pdl, nb::handle max_sms, nb::handle program) {
  // None takes the half of dependent launch that is safe beside any kernel: the early start.
  const bool asked = !pdl.is_none() && integer_of("pdl", pdl) != 0;
  return {.pdl = asked || pdl.is_none(),
          .max_sms = saturated_integer_of("max_sms", max_sms),
          .program = program.is_none() ? std::string_view() : view_of("program", program),
          .release_early = asked};
}

}  // namespace ingot::python
