// The activation function between an expert's two products.
#pragma once

namespace ingot {

// With g = min(gate, swiglu_limit) and u = clamp(up, -swiglu_limit, swiglu_limit):
enum class Activation {
  swiglu = 0,          // u * silu(g), with no limit unless one is given
  swiglu_clamped = 1,  // the same, and it needs the limit
  swiglu_oai = 2,      // (u + 1) * g * sigmoid(swiglu_alpha * g), as in gpt-oss
  geglu_tanh = 3,      // up * gelu(gate), by the tanh approximation
  relu2 = 4,           // max(up, 0)^2. The experts have no gate
};

// 0 takes the default, and is the only value that an activation without that setting takes.
struct ActivationArgs {
  Activation activation = Activation::swiglu;
  float swiglu_limit = 0;  // 7 for swiglu_oai
  float swiglu_alpha = 0;  // 1.702
};

}  // namespace ingot
