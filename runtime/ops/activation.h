// Checks an activation's settings, and gives them as the kernels take them.
#pragma once

#include "ingot/activation.h"
#include "kernels/common/gating.h"

namespace ingot::ops {

// Throws Error(invalid_argument).
void check_activation(const ActivationArgs& args);

// A limit makes SwiGLU the clamped one.
constexpr Activation activation_of(const ActivationArgs& args) {
  return args.activation == Activation::swiglu && args.swiglu_limit != 0 ? Activation::swiglu_clamped
                                                                         : args.activation;
}

// Valid settings, for a shape that names only the activation.
constexpr ActivationArgs usual_settings(Activation activation) {
  return {.activation = activation, .swiglu_limit = activation == Activation::swiglu_clamped ? 10.0F : 0};
}

kernels::Gating gating_of(const ActivationArgs& args);

}  // namespace ingot::ops
