#include "runtime/ops/mm_fp4/hopper.h"

#include <algorithm>

#include "runtime/driver/tensor_map.h"

namespace ingot::ops::mm_fp4 {

using kernels::mm_fp4::kSlab;

namespace {

void map_slabs(const Driver& driver, const Operand& given, u32 rows, u32 k, u32 tile_rows,
               kernels::TensorMap& map) {
  encode_tensor_map(driver,
                    {.base = given.data,
                     .sizes = {k / 2, rows, 1},
                     .stride_bytes = {given.row_bytes},
                     .box = {kSlab / 2, tile_rows, 1},
                     .swizzle = CU_TENSOR_MAP_SWIZZLE_NONE},
                    map);
}

}  // namespace

FewRows::FewRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
                 const Launch& launch)
    : kernel_(call.kernel), sizes_(problem.sizes) {
  constexpr u32 kMostAlongY = 65535;
  const u32 tiles = ceil_div(sizes_.n, 128U) * (128 / params.tile_n);
  grid_ = call.device->sm_limit(launch) > 0
              ? Grid{call.device->persistent_blocks(kernel_->build(), tiles, launch)}
              : Grid{tiles, std::min(ceil_div(sizes_.m, params.tile_m), kMostAlongY)};
}

void FewRows::launch(const Operands& operands, const Launch& launch) const {
  const kernels::mm_fp4::FewRowsParams params{operands.a, operands.b, operands.d, sizes_};
  kernel_->launch(grid_, &params, launch);
}

SomeRows::SomeRows(const RoutedCall& call, const Problem& problem, const LaunchParams& params,
                   const Launch& launch)
    : call_(call), sizes_(problem.sizes), params_(params) {
  const u32 across = ceil_div(sizes_.n, params.tile_n);
  const u32 down = ceil_div(sizes_.m, params.tile_m);
  const std::int64_t tiles = std::int64_t{across} * down;
  call_.build.cluster = 1;
  const u32 sms = call.device->persistent_blocks(call_.build, INT32_MAX, launch);
  // K is split only among clusters that all run at once.
  const u32 runs = ceil_div(sizes_.k, kSlab * params.split_slabs);
  int splits = std::min(call.build.cluster, static_cast<int>(runs));
  while (splits > 1 && (tiles * splits > sms || tiles > call.kernel->resident_clusters(splits))) --splits;
  call_.build.cluster = splits;
  const u32 at_once = std::min(down, sms);
  call_.grid = {static_cast<u32>(splits), std::min(across, sms / at_once), at_once};
}

void SomeRows::launch(const Operands& operands, const Launch& launch) const {
  kernels::mm_fp4::SomeRowsParams p{};
  const Driver& driver = call_.device->driver();
  map_slabs(driver, operands.a, sizes_.m, sizes_.k, params_.tile_m, p.tokens.values);
  map_slabs(driver, operands.b, sizes_.n, sizes_.k, params_.tile_n, p.weights.values);
  p.tokens.scales = operands.a.scales;
  p.weights.scales = operands.b.scales;
  p.d = operands.d;
  p.sizes = sizes_;
  p.a = operands.a;
  p.b = operands.b;
  call_.kernel->launch_as(call_.build, call_.grid, &p, launch);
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
  map_slabs(driver, operands.b, sizes_.n, sizes_.k, params_.tile_n, p.weights);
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
