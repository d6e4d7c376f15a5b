#include "runtime/ops/activation.h"

#include <cmath>

#include "runtime/base/error.h"

namespace ingot::ops {

void check_activation(const ActivationArgs& args) {
  const auto check = [](std::string_view name, float value, bool taken, std::string_view takers) {
    if (!(value >= 0) || std::isinf(value)) refuse(name, "must be positive and finite, not {}", value);
    if (value != 0 && !taken) refuse(name, "is only for {}", takers);
  };
  check("swiglu_limit", args.swiglu_limit, args.activation <= Activation::swiglu_oai,
        "the SwiGLU activations");
  check("swiglu_alpha", args.swiglu_alpha, args.activation == Activation::swiglu_oai, "swiglu_oai");
  if (args.activation == Activation::swiglu_clamped && args.swiglu_limit == 0)
    refuse("swiglu_limit", "must be given for swiglu_clamped");
}

kernels::Gating gating_of(const ActivationArgs& args) {
  const auto or_else = [](float given, float usual) { return given != 0 ? given : usual; };
  // 1 + tanh(x) = 2 sigmoid(2 x), and this is twice the root of 2 / pi.
  constexpr float kGelu = 1.59576912F;
  switch (args.activation) {
    case Activation::swiglu_oai:
      return {or_else(args.swiglu_limit, 7), 1, or_else(args.swiglu_alpha, 1.702F), 0, false};
    case Activation::geglu_tanh: return {INFINITY, 0, kGelu, kGelu * 0.044715F, false};
    default: return {or_else(args.swiglu_limit, INFINITY), -0.0F, 1, 0, args.swiglu_limit == 0};
  }
}

}  // namespace ingot::ops
