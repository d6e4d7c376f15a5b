#include "runtime/ops/mm_fp4/hopper.h"

#include <algorithm>

#include "runtime/driver/tensor_map.h"

namespace ingot::ops::mm_fp4 {

using kernels::mm_fp4::kSlab;

FewRows::FewRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
                 const Launch& launch)
    : kernel_(call.kernel), sizes_(problem.sizes) {
  const u32 tiles = ceil_div(sizes_.n, 128U) * (128 / params.tile_n);
  constexpr u32 kMostAlongY = 65535;
  grid_ = launch.max_sms > 0 ? Grid{call.device->persistent_blocks(kernel_->build(), tiles, launch)}
                             : Grid{tiles, std::min(ceil_div(sizes_.m, params.tile_m), kMostAlongY)};
}

void FewRows::launch(const Operands& operands, const Launch& launch) const {
  const kernels::mm_fp4::FewRowsParams params{operands.a, operands.b, operands.d, sizes_};
  kernel_->launch(grid_, &params, launch);
}

ManyRows::ManyRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
                   const Launch& launch)
    : call_(call),
      sizes_(problem.sizes),
      params_(params),
      tiles_(ceil_div(sizes_.m, params.tile_m) * ceil_div(sizes_.n, params.tile_n)) {
  const Build& build = call.kernel->build();
  // K is split among SMs that would be idle, as long as each split has enough slabs to fill the pipeline.
  // How many are idle depends on m, and a split changes the order of the sums.
  const u32 most_splits =
      problem.batch_invariant ? 1 : std::max(ceil_div(sizes_.k, kSlab) / params.split_slabs, 1U);
  const u32 blocks = call.device->persistent_blocks(build, std::int64_t{tiles_} * most_splits, launch);
  splits_ = std::max(blocks / tiles_, 1U);
  call_.grid = {std::min(blocks, tiles_ * splits_)};
  if (splits_ > 1) arrivals_ = tiles_ * static_cast<u32>(build.threads / 128 - 1);
}

Demands ManyRows::demands() const {
  const u64 partials =
      splits_ > 1 ? u64{tiles_} * splits_ * params_.tile_m * params_.tile_n * sizeof(float) : 0;
  return {Form::for_registers, Form::tiled, params_.fp16, arrival_bytes() + partials, arrivals_};
}

void ManyRows::launch(const Operands& operands, const Launch& launch) const {
  kernels::mm_fp4::ManyRowsParams p{};
  const Driver& driver = call_.device->driver();
  encode_tensor_map(driver,
                    {.base = operands.a.data,
                     .type = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                     .sizes = {kSlab / 2, sizes_.m, operands.a.row_bytes / kSlab},
                     .stride_bytes = {operands.a.row_bytes, kSlab},
                     .box = {kSlab / 2, params_.tile_m, 2}},
                    p.tokens);
  encode_tensor_map(driver,
                    {.base = operands.b.data,
                     .sizes = {sizes_.k / 2, sizes_.n, 1},
                     .stride_bytes = {operands.b.row_bytes},
                     .box = {kSlab / 2, params_.tile_n, 1},
                     .swizzle = CU_TENSOR_MAP_SWIZZLE_NONE},
                    p.weights);
  p.b_scales = operands.b.scales;
  p.d = operands.d;
  p.sizes = sizes_;
  p.splits = splits_;
  p.arrivals = reinterpret_cast<u32*>(operands.scratch);
  p.partials = reinterpret_cast<float*>(operands.scratch + arrival_bytes());
  call_.kernel->launch(call_.grid, &p, launch);
}

}  // namespace ingot::ops::mm_fp4
