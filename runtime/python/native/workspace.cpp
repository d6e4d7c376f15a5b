#include "runtime/python/native/workspace.h"

#include "runtime/base/error.h"

namespace ingot::python {
namespace {

// Gives that many bytes on a tensor's device. Never released.
nb::handle allocate_workspace;

}  // namespace

Tensor read_workspace(Operands& operands, nb::handle workspace, std::int64_t needed_bytes) {
  const Tensor tensor = operands.read("workspace", workspace);
  tensor.require(dtype_of(1, 8), 1);
  tensor.require_contiguous();
  if (tensor.shape[0] < needed_bytes)
    refuse("workspace", "must have at least {} bytes for this call, not {}", needed_bytes, tensor.shape[0]);
  return tensor;
}

Workspace::Workspace(Operands& operands, nb::handle given, nb::handle like, std::int64_t bytes) {
  if (given.is_none()) {
    if (bytes == 0) return;
    given = owned_ = allocate_workspace(like, bytes);
  }
  data_ = read_workspace(operands, given, bytes).data;
}

void bind_workspaces(nb::module_& module) {
  module.def("allocate_workspaces_with",
             [](nb::handle allocate) { allocate_workspace = allocate.inc_ref(); });
}

}  // namespace ingot::python
