#include "runtime/ops/mm_fp4/hopper.h"

#include <algorithm>

#include "runtime/driver/tensor_map.h"

namespace ingot::ops::mm_fp4 {

using kernels::mm_fp4::kSlab;

namespace {

// How many of `most` blocks should share the last tiles; as many as those, if each is best left whole.
u32 sharers_of(u32 tiles, u32 slabs, u32 most) {
  // In the time of one slab, fitted on an H100: exchanging sums, and doing so again in a run that touches two
  // tiles, whose blocks also meet less often in L2.
  constexpr u32 kExchange = 6;
  constexpr u32 kSecondExchange = 7;
  const u32 each = most / tiles;
  const u32 evenly = each > 1 ? ceil_div(slabs, each) + kExchange : slabs;
  return ceil_div(tiles * slabs, most) + kExchange + kSecondExchange < evenly ? most : each * tiles;
}

}  // namespace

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
    : call_(call), sizes_(problem.sizes), params_(params) {
  const Build& build = call.kernel->build();
  const u32 tiles = ceil_div(sizes_.m, params.tile_m) * ceil_div(sizes_.n, params.tile_n);
  const u32 slabs = ceil_div(sizes_.k, kSlab);
  // A run must have enough slabs to fill the pipeline. Which tiles are shared depends on m, and sharing
  // changes the order of the sums.
  const u32 most_runs = problem.batch_invariant ? 1 : std::max(slabs / params.split_slabs, 1U);
  const u32 blocks = call.device->persistent_blocks(build, std::int64_t{tiles} * most_runs, launch);
  const u32 left = tiles % blocks;
  const u32 sharers = left == 0 ? 0 : sharers_of(left, slabs, std::min(blocks, left * most_runs));
  shared_tiles_ = sharers > left ? left : 0;
  sharing_ = {tiles - shared_tiles_, shared_tiles_ * slabs, sharers > left ? sharers : 0};
  call_.grid = {std::max(std::min(blocks, sharing_.whole_tiles), sharing_.blocks)};
  arrivals_ = shared_tiles_ * static_cast<u32>(build.threads / 128 - 1);
}

Demands ManyRows::demands() const {
  const u64 partials = u64{sharing_.blocks + shared_tiles_} * params_.tile_m * params_.tile_n * sizeof(float);
  return {Form::for_registers, Form::tiled, params_.fp16, arrival_bytes() + partials, arrivals_};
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
  p.sharing = sharing_;
  p.arrivals = reinterpret_cast<u32*>(operands.scratch);
  p.partials = reinterpret_cast<float*>(operands.scratch + arrival_bytes());
  p.a = operands.given.a;
  p.b = operands.given.b;
  call_.kernel->launch(call_.grid, &p, launch);
}

}  // namespace ingot::ops::mm_fp4
