#include "runtime/ops/mm_fp4/library.h"

namespace ingot::ops::mm_fp4 {
namespace {

using vendor::Element;
using vendor::MatmulShape;

// As the output's type where that is exact, since cuBLASLt does not mix the two.
bool expands_to_fp16(const Problem& problem) {
  if (problem.activations != Activations::fp4) return problem.activations == Activations::fp16;
  return problem.given.d.fp16 && !problem.mx;
}

MatmulShape shape_of(const Problem& problem, bool block_scaled, int max_sms) {
  const auto [m, n, k] = problem.sizes;
  const Operands& given = problem.given;
  MatmulShape shape{.m = m,
                    .n = n,
                    .k = k,
                    .a_stride = k,
                    .b_stride = k,
                    .d_stride = static_cast<std::int64_t>(given.d.row_bytes / 2),
                    .operands = expands_to_fp16(problem) ? Element::fp16 : Element::bf16,
                    .output = given.d.fp16 ? Element::fp16 : Element::bf16,
                    .max_sms = max_sms};
  if (problem.activations != Activations::fp4)
    shape.a_stride = static_cast<std::int64_t>(given.a.row_bytes / 2);
  if (!block_scaled) return shape;
  // The libraries take whole 16 bytes of FP4. In Form::tiled_clean, an added block has the scale 0.
  shape.k = ceil_div<std::int64_t>(k, 32) * 32;
  const auto stride = [&](const Operand& operand) {
    return operand.row_bytes % 16 == 0 ? static_cast<std::int64_t>(operand.row_bytes * 2) : shape.k;
  };
  shape.a_stride = stride(given.a);
  shape.b_stride = stride(given.b);
  shape.operands = problem.mx ? Element::mxfp4 : Element::nvfp4;
  return shape;
}

}  // namespace

LibraryMatmul::LibraryMatmul(const RoutedCall& call, const Operator& op, const Problem& problem,
                             const LaunchParams& params, const Launch& launch)
    : driver_(&call.device->driver()),
      sizes_(problem.sizes),
      narrow_(&call.device->kernel(op, op.program("narrow"))) {
  const Program& program = call.kernel->program();
  const bool block_scaled = params.design == LaunchParams::Design::library_block_scaled;
  vendor::PlanCache& plans = call.device->plans(*program.library);
  MatmulShape shape = shape_of(problem, block_scaled, call.device->sm_limit(launch));
  const vendor::Planned& direct = plans.find(shape);
  plan_ = direct.plan.get();
  if (plan_ == nullptr && !block_scaled) {
    shape.output = Element::fp32;
    shape.d_stride = ceil_div<std::int64_t>(shape.n, 4) * 4;
    plan_ = plans.find(shape).plan.get();
  }
  if (plan_ == nullptr) {
    fail(ErrorCode::no_route, "{} cannot run m={} n={} k={} with {}: {}", program.name(), shape.m, shape.n,
         problem.sizes.k, title_of(*program.library), direct.refusal);
  }

  const Form form = block_scaled ? Form::tiled_clean : Form::sixteen_bits;
  demands_ = {form, form, shape.operands == Element::fp16, plan_->workspace_bytes()};
  if (problem.mx && demands_.fp16) {
    mend_ = &call.device->kernel(op, op.program("mend"));
    const std::int64_t warps =
        std::int64_t{ceil_div(sizes_.n, 8U)} * ceil_div(sizes_.m, kernels::mm_fp4::kMendedTokens);
    mend_grid_ = {call.device->persistent_blocks(
        mend_->build(), ceil_div<std::int64_t>(warps * 32, mend_->build().threads), launch)};
  }
  if (shape.output != Element::fp32) return;
  sums_offset_ = ceil_div<u64>(demands_.scratch_bytes, 256) * 256;
  demands_.scratch_bytes = sums_offset_ + static_cast<u64>(shape.m * shape.d_stride) * sizeof(float);
  narrow_params_ = {nullptr, static_cast<u32>(shape.d_stride), problem.sizes.m, problem.sizes.n, {}};
  const std::int64_t blocks =
      ceil_div<std::int64_t>(shape.m * shape.n, std::int64_t{narrow_->build().threads} * 2);
  narrow_grid_ = {call.device->persistent_blocks(narrow_->build(), blocks, launch)};
}

void LibraryMatmul::launch(const Converted& operands, const Launch& launch) const {
  vendor::MatmulPointers pointers{operands.a.data, operands.a.scales, operands.b.data, operands.b.scales,
                                  operands.d.data, operands.d.alpha,  operands.scratch};
  const bool narrows = narrow_params_.m != 0;
  if (narrows) {
    pointers.d = operands.scratch + sums_offset_;
    pointers.alpha = nullptr;
  }
  {
    // The libraries load their code at its first launch.
    const CaptureExemption exemption(*driver_);
    plan_->run(pointers, launch.stream);
  }
  // A library's kernel may release the next one early, so unless that is asked for, a helper ends the call.
  const Launch after{.stream = launch.stream, .release_early = launch.release_early};
  if (narrows || (mend_ == nullptr && launch.release_early != true)) {
    kernels::mm_fp4::NarrowParams params = narrow_params_;
    params.sums = static_cast<const float*>(pointers.d);
    params.d = operands.d;
    narrow_->launch(narrow_grid_, &params, after);
  }
  if (mend_ == nullptr) return;
  const kernels::mm_fp4::MendParams params{operands.given.a, operands.given.b, operands.d, sizes_};
  mend_->launch(mend_grid_, &params, after);
}

}  // namespace ingot::ops::mm_fp4
