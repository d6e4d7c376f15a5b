// The plan of a dense layer.
#include "runtime/ops/linear/operator.h"

#include <cmath>

#include "kernels/linear/params.h"
#include "runtime/ops/gemv.h"

namespace ingot::ops::linear {
namespace {

using namespace kernels::linear;
using kernels::gemv::kMostTokens, kernels::gemv::kRoundSteps, kernels::gemv::kRoundUnits;

// A block's stages stop here, which leaves room on its SM for a block of the kernel before or after.
constexpr u32 kUsualBytes = 110 << 10;
// Rows that are too long for eight to fit in this are taken fewer at a time.
constexpr u32 kMostInputBytes = 128 << 10;

void check_types(const LinearArgs& args) {
  const bool fp8 = args.weight_type == InputType::e4m3;
  if (fp8 ? args.type != InputType::bf16 : args.weight_type != args.type)
    refuse("weight", "must have the type of 'x', or be E4M3 for BF16");
  if (args.out_type != args.type && args.out_type != InputType::fp32)
    refuse("out", "must have the type of 'x', or be FP32");
}

void check_norm(const LinearArgs& args) {
  if (!(args.eps >= 0) || !std::isfinite(args.eps))
    refuse("eps", "must be finite and not negative, not {}", args.eps);
  if (!std::isfinite(args.weight_bias)) refuse("weight_bias", "must be finite, not {}", args.weight_bias);
  if (args.gamma == nullptr &&
      (args.residual != nullptr || args.residual_out != nullptr || args.norm_out != nullptr))
    refuse("gamma", "must be given with 'residual', 'residual_out' or 'norm_out'");
}

class LinearCall : public DeclaredCall<LinearCall, LinearArgs, Params> {
 public:
  LinearCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    check_types(args);
    check_norm(args);
    const bool fp8 = args.weight_type == InputType::e4m3;
    Shape shape(engine, kDefinition, features_from(args.m, args.n, args.k, !fp8, args.type), launch);
    check(args_, Nulls::refused);
    if (args.m == 0) return;
    route(shape);

    gemv::Product& product = planned_.product = gemv::product_of(
        {.weights = args.weight, .rows = args.n, .columns = args.k, .scales = args.weight_scales}, fp8,
        {args.x, args.m, args_.x_row_stride});
    const u32 tokens = product.input.count =
        std::min({product.input.count, kMostTokens, kMostInputBytes / product.input.pitch});
    const u32 tiles = ceil_div(static_cast<u32>(args.m), tokens);
    const u32 sms = device->persistent_blocks(build, INT32_MAX, launch);
    // As few blocks as can end soonest.
    const u32 each = ceil_div(product.matrix.fragments, std::max(sms / tiles, 1U));
    grid.x = ceil_div(product.matrix.fragments, each);
    grid.y = std::min(tiles, sms / grid.x);
    planned_.round_units = std::min({each, kRoundUnits, kRoundSteps / product.matrix.steps});
    planned_.pool = gemv::lay_out({&product, 1}, kReservedBytes, tokens, planned_.round_units);
    gemv::add_stages(planned_.pool, planned_.round_units * product.matrix.steps, kUsualBytes);
    build.shared_bytes = static_cast<int>(gemv::end_of(planned_.pool));
  }

  void bind(const Args& args, Params& params) const {
    params = planned_;
    params.norm = {.gamma = static_cast<const u8*>(args.gamma),
                   .residual = static_cast<const u8*>(args.residual),
                   .residual_out = static_cast<u8*>(args.residual_out),
                   .norm_out = static_cast<u8*>(args.norm_out),
                   .eps = args.eps,
                   .weight_bias = args.weight_bias};
    params.bias = static_cast<const u8*>(args.bias);
    params.out = static_cast<u8*>(args.out);
    params.out_row_bytes =
        static_cast<u64>(args.out_row_stride) * static_cast<u64>(bytes_of(number_of(args.out_type)));
    params.m = static_cast<u32>(args.m);
    params.n = static_cast<u32>(args.n);
    params.out_in_fp32 = args.out_type == InputType::fp32;
    params.constant_weights = args.constant_weights;
  }

 private:
  Params planned_{};
};

}  // namespace

const OperatorDefinition kDefinition = {
    .manifest = "kernels/linear/manifest.json", .table = "routes/linear.json", .partial = true};

}  // namespace ingot::ops::linear

namespace ingot {

void linear(Runtime& runtime, const LinearArgs& args, const Launch& launch) {
  ops::run<ops::linear::LinearCall>(runtime, args, launch);
}

}  // namespace ingot
