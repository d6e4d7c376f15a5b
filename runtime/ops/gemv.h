// The operands of the kernels in kernels/gemv, and their places in a block's shared memory.
#pragma once

#include "kernels/gemv/params.h"
#include "runtime/ops/declared_call.h"

namespace ingot::ops::gemv {

using kernels::gemv::Matrix, kernels::gemv::Pool, kernels::gemv::Product;

// A matrix of each expert as a checkpoint has it: in E4M3 if it has scales, and else in 16 bits.
struct SavedMatrix {
  const void* weights;
  std::int64_t rows;
  std::int64_t columns;
  bool has_gate = false;  // in the first half of the rows
  const void* scales = nullptr;
  ScaleFormat scale_format = ScaleFormat::fp32;
  ScaleLayout scale_layout = ScaleLayout::k_major;
  bool scales_per_row = false;  // of blocks, each row has its own copy
  WeightScaling scaling = WeightScaling::block;
};

// The rows that it multiplies: in E4M3 if they have scales.
struct Rows {
  const void* first;
  std::int64_t count;
  std::int64_t stride;  // in elements
  const void* scales = nullptr;
};

Product product_of(const SavedMatrix& matrix, bool fp8, const Rows& input);
Product product_of(const kernels::gemm::PackedLayout& layout, const void* weights, std::int64_t expert_bytes,
                   std::int64_t columns, const Rows& input);

// Places the products' inputs from `offset` on, and then room for `units` and two stages for each warp.
// Products of the same rows share them, and a stage holds a step of any.
Pool lay_out(std::span<Product> products, u32 offset, u32 tokens, u32 units);

// Adds as many stages as a round's `steps` can use, and as fit in `bytes`.
void add_stages(Pool& pool, u32 steps, u32 bytes);

constexpr u32 end_of(const Pool& pool) {
  return pool.ring + kernels::gemv::kWarps * pool.stages * pool.stage_bytes;
}

}  // namespace ingot::ops::gemv
