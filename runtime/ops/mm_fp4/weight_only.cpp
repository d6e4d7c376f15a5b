#include "runtime/ops/mm_fp4/weight_only.h"

#include "kernels/mm_fp4/weight_only_params.h"
#include "runtime/driver/tensor_map.h"

namespace ingot::ops::mm_fp4 {

WeightOnly::WeightOnly(const RoutedCall& call, const Operator& op, const Problem& problem,
                       const LaunchParams& params, const Launch& launch)
    : call_(call),
      sizes_(problem.sizes),
      plan_(call, problem, params, launch),
      // Tiles of equal height.
      token_rows_(ceil_div(sizes_.m, ceil_div(sizes_.m, params.tile_m) * 32) * 32),
      arrivals_(plan_.shared_tiles * params.tile_n / 32),
      scratch_bytes_(arrival_bytes(arrivals_) + plan_.partial_bytes(token_rows_ * params.tile_n)) {
  if (arrivals_ != 0) clear_ = &call.device->kernel(op, op.program("clear"));
}

void WeightOnly::launch(const Operands& operands, const Launch& launch) const {
  constexpr u32 kHalfSlab = kernels::mm_fp4::kSlab / 2;
  kernels::mm_fp4::WeightOnlyParams p{};
  const Driver& driver = call_.device->driver();
  encode_tensor_map(driver,
                    {.base = operands.a.data,
                     .type = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                     .sizes = {sizes_.k, sizes_.m, 1},
                     .stride_bytes = {operands.a.row_bytes},
                     .box = {kHalfSlab, token_rows_ / 2, 1}},
                    p.tokens);
  encode_tensor_map(driver,
                    {.base = operands.b.data,
                     .sizes = {sizes_.k / 2, sizes_.n, 1},
                     .stride_bytes = {operands.b.row_bytes},
                     .box = {kHalfSlab, kernels::gemm::kPanelRows, 1},
                     .swizzle = CU_TENSOR_MAP_SWIZZLE_64B},
                    p.weights);
  p.a = operands.a;
  p.b = operands.b;
  p.d = operands.d;
  p.sizes = sizes_;
  p.token_rows = token_rows_;
  p.sharing = plan_.sharing;
  if (clear_ != nullptr) {
    p.arrivals = reinterpret_cast<u32*>(operands.scratch);
    p.partials = reinterpret_cast<float*>(operands.scratch + arrival_bytes(arrivals_));
    const kernels::mm_fp4::ClearParams clear{p.arrivals, arrivals_};
    clear_->launch({1}, &clear, step_of(launch, true, false));
  }
  call_.kernel->launch(plan_.grid, &p, step_of(launch, clear_ == nullptr, true));
}

}  // namespace ingot::ops::mm_fp4
