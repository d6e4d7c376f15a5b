#include "runtime/python/native/bindings.h"
#include "runtime/python/native/tensor.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace {

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* name = error.code() == ErrorCode::invalid_argument ? "ArgumentError" : "Error";
    if (dynamic_cast<const DtypeError*>(&error) != nullptr) name = "DtypeError";
    const nb::object type = nb::module_::import_("ingot_kernels._errors").attr(name);
    const nb::object raised =
        type(python_text(error.what()), to_string(error.code()), python_text(error.argument()));
    PyErr_SetObject(type.ptr(), raised.ptr());
  }
}

}  // namespace
}  // namespace ingot::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace ingot::python;
  // Some of Python's objects are held until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  module.attr("version") = ingot::version();
  nb::class_<ingot::Runtime> runtime = bind_runtime(module);
  bind_tensors(module);
  bind_workspaces(module);
  bind_built_in_calls(module);
  bind_communicators(module, runtime);
  bind_user_operators(module, runtime);
}
