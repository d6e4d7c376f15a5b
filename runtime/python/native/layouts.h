// The layouts of FP8 operands. Each function throws Error(invalid_argument), naming what it was given.
#pragma once

#include "ingot/grouped_fp8_gemm.h"
#include "runtime/python/native/tensor.h"

namespace ingot::python {

inline std::int64_t parts_of(std::int64_t size, std::int64_t part) { return (size + part - 1) / part; }

// The layout of the last two dimensions, and the stride of the one that is not contiguous.
std::pair<ScaleLayout, std::int64_t> word_layout_of(const Tensor& words);

// Of the weights' scales, which are dense.
ScaleLayout b_scale_layout(const Tensor& scales);

GroupLayout group_layout_of(nb::handle layout);

}  // namespace ingot::python
