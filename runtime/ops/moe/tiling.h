// Cuts a block's products into items and stages for the experts' kernel.
#pragma once

#include "runtime/ops/moe/packed.h"

namespace ingot::ops::moe_experts {

struct Machine {
  std::span<const int> program;  // by LaunchParam
  u32 shared_bytes;
  double sms;
};

// Gives everything but the pointers and the strides. `valid_rows` is about how many slots are served here.
kernels::moe_experts::ExpertsParams tile_products(const MoeBlockArgs& args, double valid_rows,
                                                  const Machine& machine);

}  // namespace ingot::ops::moe_experts
