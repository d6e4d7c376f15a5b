#include "runtime/ops/linear/steps.h"

#include "runtime/ops/grouped_fp8_gemm/operator.h"
#include "runtime/ops/linear/operator.h"
#include "runtime/ops/mm_fp4/operator.h"
#include "runtime/ops/moe/packed.h"

namespace ingot::ops::linear {
namespace {

GroupedFp8GemmArgs one_group(const LinearArgs& layer) {
  return {.m = layer.m, .n = layer.n, .k = layer.k, .groups = 1, .layout = GroupLayout::indptr};
}

MmFp4Args weight_only(const LinearArgs& layer, WeightFormat weights) {
  const Fp4Format format = weights == WeightFormat::mxfp4 ? Fp4Format::mxfp4 : Fp4Format::nvfp4;
  constexpr Fp4ScaleLayout kLayout = Fp4ScaleLayout::tiles_128x4;
  return {.m = layer.m,
          .n = layer.n,
          .k = layer.k,
          .a = {.row_bytes = layer.x_row_stride * 2},
          .b = {.scale_layout = kLayout, .scale_bytes = fp4_scale_bytes(format, kLayout, layer.n, layer.k)},
          .format = format,
          .activations = layer.type == InputType::fp16 ? Activations::fp16 : Activations::bf16,
          .output_type = layer.type,
          .d_row_stride = layer.out_row_stride,
          .batch_invariant = layer.batch_invariant};
}

}  // namespace

std::vector<FeatureValues> features_of_steps(const Program& /*program*/, const FeatureValues& completed) {
  const auto value = [&](FeatureIndex feature) { return static_cast<std::int64_t>(completed[feature]); };
  const LinearArgs layer{.m = value(kM),
                         .n = value(kN),
                         .k = value(kK),
                         .type = static_cast<InputType>(value(kType)),
                         .batch_invariant = value(kBatchInvariant) != 0};
  if (static_cast<Packing>(value(kPacked)) != Packing::fp4)
    return {grouped_fp8_gemm::features_of(one_group(layer))};
  return {mm_fp4::features_of(weight_only(layer, static_cast<WeightFormat>(value(kWeights))))};
}

GroupedFp8GemmArgs grouped_product(const Layer& layer, const std::int32_t* indptr) {
  GroupedFp8GemmArgs args = one_group(layer);
  replace(
      GroupedFp8GemmPointers{layer.x, layer.x_scales, layer.weight, layer.weight_scales, indptr, layer.out},
      args);
  args.a_row_stride = layer.x_row_stride;
  args.d_row_stride = layer.out_row_stride;
  return args;
}

MmFp4Args fp4_product(const Layer& layer) {
  const kernels::moe_experts::Fp4Matrix& matrix = layer.fp4.value();
  const auto* const packed = static_cast<const u8*>(layer.weight);
  MmFp4Args args = weight_only(layer, layer.weights);
  args.workspace_bytes = layer.workspace_bytes - layer.map.bytes;
  replace(
      MmFp4Pointers{
          .a = layer.x,
          .b = packed,
          .b_scales = packed + matrix.scales_offset(),
          .d = layer.out,
          .alpha = reinterpret_cast<const float*>(packed + matrix.alpha_offset()),
          .workspace = args.workspace_bytes == 0 ? nullptr : Workspace{layer.workspace}.at(layer.map.bytes)},
      args);
  return args;
}

std::int64_t fp4_workspace_bytes(Runtime& runtime, PackedLinearArgs args, const Launch& launch) {
  if (args.m == 0 || !moe_experts::fp4_matrix_of(args.packed)) return 0;
  args.workspace_bytes = 0;
  check_operands(args, Nulls::allowed);
  Layer layer(args);
  mm_fp4::check_size("x", layer.m, layer.k);
  mm_fp4::check_size("out", layer.m, layer.n);
  if (!layer.plain())
    refuse("out", "must have rows that are aligned to 16 bytes, for FP4 weights with no bias and one factor");
  // A library's plan depends on the strides, and the prologue writes dense rows.
  if (layer.norm.gamma != nullptr) layer.x_row_stride = layer.k;
  return mm_fp4_workspace_bytes(runtime, weight_only(layer, layer.weights), unpinned(launch));
}

}  // namespace ingot::ops::linear
