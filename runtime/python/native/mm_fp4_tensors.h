// The tensors of an FP4 GEMM, in FlashInfer's shapes, and the arguments that they amount to.
#pragma once

#include <optional>

#include "ingot/mm_fp4.h"
#include "runtime/python/native/tensor.h"

namespace ingot::python {

struct MmFp4Handles {
  nb::handle a;
  nb::handle b;
  nb::handle a_descale;
  nb::handle b_descale;
  nb::handle alpha;
  nb::handle out;
};

// Its functions throw Error(invalid_argument), naming the tensor.
struct MmFp4Tensors {
  MmFp4Tensors(Operands& operands, const MmFp4Handles& handles);

  // All but the scales' layouts, the back end and the workspace.
  [[nodiscard]] MmFp4Args arguments(Fp4Format format) const;
  [[nodiscard]] MmFp4Pointers pointers() const;
  void require_like(const MmFp4Tensors& prepared) const;

  Tensor a;
  Tensor b;
  std::optional<Tensor> a_descale;
  Tensor b_descale;
  std::optional<Tensor> alpha;
  Tensor out;
};

// The runtime names sizes, strides and pointers, but the caller gave tensors.
[[noreturn]] void rethrow_for_fp4_tensors(const Error& error);

}  // namespace ingot::python
