// The argument of each launch of the decode kernel. Host and device both compile this file.
#pragma once

#include "kernels/common/gating.h"
#include "kernels/gemv/params.h"
#include "kernels/moe_routing/params.h"

namespace ingot::kernels::moe_decode {

constexpr u32 kMostSlots = 64;
// The rest of a block's shared memory is as the Params say.
constexpr u32 kReservedBytes = 8704;
// Of each token, which is free again before the stages are needed.
constexpr u32 kRouterBytes = 8320;

// What becomes of a launch's sums.
enum class Ending : u32 { kGated, kRelu2, kOutput };

enum ProductIndex : u32 { kRouted, kShared };

struct Output {
  u16* rows;
  u32 stride;  // in elements
};

struct Params {
  gemv::Product products[2];  // by ProductIndex
  Output outputs[2];
  gemv::Pool pool;
  Ending ending;
  u32 round_units;  // that a block takes at a time
  u32 lead_steps;   // that a warp has left when the next launch may start
  Gating gating;
  const float* weights;  // the slots', if there is no router
  bool weights_on_input;
  moe_routing::SortParams routing;  // with no Schedule
};

}  // namespace ingot::kernels::moe_decode
