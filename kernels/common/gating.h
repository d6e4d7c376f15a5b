// The gated activations, as one formula. Host and device both compile this file.
#pragma once

namespace ingot::kernels {

// With g = min(gate, limit):  (clamp(up, -limit, limit) + up_offset) * g * sigmoid(linear * g + cubic * g^3)
struct Gating {
  float limit;
  float up_offset;  // -0 for none, which keeps the sign of a zero
  float linear;
  float cubic;
  bool is_swiglu;  // which has a shorter way
};

}  // namespace ingot::kernels
