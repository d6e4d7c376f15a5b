// A call of the sampler, as a shape file describes it.
#pragma once

#include "ingot/input_type.h"
#include "kernels/sampling/params.h"
#include "runtime/inspect/shape_file.h"
#include "runtime/ops/sampling/operator.h"
#include "tools/bench/sampling/reference.h"

namespace ingot::bench {

struct SamplingShape {
  using Input = ops::sampling::Input;
  using Output = kernels::sampling::Result;

  Input input = Input::probabilities;
  Output output = Output::token;
  InputType type = InputType::fp32;
  std::size_t batch = 0;
  std::size_t vocabulary = 0;
  std::size_t drafts = 0;  // 0 unless the input is drafts
  double sigma = 4;
  Filters filters{};
  bool joint = false;
  bool step = false;  // the logits go through sample_step

  [[nodiscard]] std::size_t row_bytes() const { return vocabulary * (type == InputType::fp32 ? 4 : 2); }
  [[nodiscard]] std::size_t input_rows() const { return batch * (drafts + 1); }
  // Probabilities are written as FP32, and masked logits in the input's type.
  [[nodiscard]] InputType output_type() const {
    return output == Output::masked_logits ? type : InputType::fp32;
  }
  [[nodiscard]] std::size_t output_bytes() const;
};

// Gives each filter of the shape's kind a usual setting if it has none. Refuses settings that contradict the
// kind, the input or the output.
SamplingShape sampling_shape_of(const Shape& shape);

}  // namespace ingot::bench
