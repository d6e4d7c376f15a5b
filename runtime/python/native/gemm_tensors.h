// The grouped GEMM's tensors, as the runtime's arguments.
#pragma once

#include <optional>

#include "ingot/grouped_fp8_gemm.h"
#include "runtime/python/native/tensor.h"

namespace ingot::python {

// What Python passes, in this order. Only the last two may be None.
struct GemmObjects {
  nb::handle a, b, a_scale, b_scale, m_indices, out, out_scale, status;
};

// Each function throws Error(invalid_argument), naming the tensor.
struct GemmTensors {
  GemmTensors(Operands& operands, const GemmObjects& objects);

  // All but the alignment and the hint. An output scale asks for SwiGLU.
  [[nodiscard]] GroupedFp8GemmArgs arguments(GroupLayout layout) const;
  [[nodiscard]] GroupedFp8GemmPointers pointers() const;
  void require_like(const GemmTensors& prepared) const;

  Tensor a, b, a_scale, b_scale, m_indices, out;
  std::optional<Tensor> out_scale;
  std::uint32_t* status = nullptr;
};

// The runtime names sizes, strides and pointers, but the caller gave tensors.
[[noreturn]] void rethrow_for_tensors(const Error& error);

}  // namespace ingot::python
