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
  grid_ = call.device->sm_limit(launch) > 0
              ? Grid{call.device->persistent_blocks(kernel_->build(), tiles, launch)}
              : Grid{tiles, std::min(ceil_div(sizes_.m, params.tile_m), kMostAlongY)};
}

void FewRows::launch(const Operands& operands, const Launch& launch) const {
  const kernels::mm_fp4::FewRowsParams params{operands.a, operands.b, operands.d, sizes_};
  kernel_->launch(grid_, &params, launch);
}

ManyRows::ManyRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
                   const Launch& launch)
    : call_(call), sizes_(problem.sizes), params_(params), plan_(call, problem, params, launch) {
  call_.grid = plan_.grid;
  arrivals_ = plan_.shared_tiles * static_cast<u32>(call.kernel->build().threads / 128 - 1);
}

Demands ManyRows::demands() const {
  const u64 partials = plan_.partial_bytes(params_.tile_m * params_.tile_n);
  return {Form::for_registers, Form::tiled, params_.fp16, arrival_bytes(arrivals_) + partials, arrivals_};
}

void ManyRows::launch(const Converted& operands, const Launch& launch) const {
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
  p.sharing = plan_.sharing;
  p.arrivals = reinterpret_cast<u32*>(operands.scratch);
  p.partials = reinterpret_cast<float*>(operands.scratch + arrival_bytes(arrivals_));
  p.a = operands.given.a;
  p.b = operands.given.b;
  call_.kernel->launch(call_.grid, &p, launch);
}

}  // namespace ingot::ops::mm_fp4
