// The scratch memory of a call on tensors.
#pragma once

#include "runtime/python/native/tensor.h"

namespace ingot::python {

// Contiguous bytes.
Tensor read_workspace(Operands& operands, nb::handle workspace, std::int64_t needed_bytes);

// The caller's, or else PyTorch's memory until this ends. Its allocator then hands the memory only to later
// work on the same stream, or in the same graph.
class Workspace {
 public:
  // `like` is a tensor on the call's device.
  Workspace(Operands& operands, nb::handle given, nb::handle like, std::int64_t bytes);

  [[nodiscard]] void* data() const { return data_; }

 private:
  nb::object owned_;
  void* data_ = nullptr;
};

}  // namespace ingot::python
