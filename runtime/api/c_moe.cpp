// The C API of the mixture-of-experts layer.
#include "runtime/api/c_boundary.h"

namespace ingot::c_api {
namespace {

static_assert(INGOT_EXPERT_IDS_INT64 == static_cast<int>(ExpertIdType::int64));

MoeLayerArgs layer_args_of(const ingot_moe_layer_args* given) {
  const auto c = read_struct("args", given, kFirstMoeLayerArgsSize);
  return {.tokens = c.tokens,
          .hidden = c.hidden,
          .intermediate = c.intermediate,
          .experts = c.experts,
          .top_k = c.top_k,
          .x = c.x,
          .topk_ids = c.topk_ids,
          .topk_weights = c.topk_weights,
          .gate_up = c.gate_up,
          .gate_up_scales = c.gate_up_scales,
          .down = c.down,
          .down_scales = c.down_scales,
          .out = c.out,
          .workspace = c.workspace,
          .workspace_bytes = c.workspace_bytes,
          .id_type = static_cast<ExpertIdType>(c.id_type),
          .scale_format = static_cast<ScaleFormat>(c.scale_format),
          .weight_scale_layout = static_cast<ScaleLayout>(c.weight_scale_layout),
          .weight_scales_per_row = c.weight_scales_per_row != 0,
          .x_row_stride = c.x_row_stride,
          .out_row_stride = c.out_row_stride,
          .alignment = c.alignment,
          .valid_rows = c.valid_rows != 0 ? std::optional(c.valid_rows) : std::nullopt,
          .status = c.status,
          .batch_invariant = c.batch_invariant != 0,
          .expert_map = c.expert_map,
          .global_experts = c.global_experts};
}

MoeLayerPointers layer_pointers_of(const ingot_moe_layer_pointers* given) {
  if (given == nullptr) return {};
  const auto c = read_struct("pointers", given, kFirstMoeLayerPointersSize);
  return {c.x,           c.topk_ids, c.topk_weights, c.gate_up, c.gate_up_scales, c.down,
          c.down_scales, c.out,      c.workspace,    c.status,  c.expert_map};
}

MoeDispatchArgs dispatch_args_of(const ingot_moe_dispatch_args* given) {
  const auto c = read_struct("args", given, kFirstMoeDispatchArgsSize);
  return {.tokens = c.tokens,
          .hidden = c.hidden,
          .experts = c.experts,
          .top_k = c.top_k,
          .m = c.m,
          .x = c.x,
          .topk_ids = c.topk_ids,
          .a = c.a,
          .a_scales = c.a_scales,
          .m_indices = c.m_indices,
          .rows = c.rows,
          .id_type = static_cast<ExpertIdType>(c.id_type),
          .layout = static_cast<GroupLayout>(c.layout),
          .alignment = c.alignment != 0 ? c.alignment : MoeDispatchArgs{}.alignment,
          .scale_format = static_cast<ScaleFormat>(c.scale_format),
          .a_scale_layout = static_cast<ScaleLayout>(c.a_scale_layout),
          .a_scale_stride = c.a_scale_stride,
          .x_row_stride = c.x_row_stride,
          .status = c.status,
          .expert_map = c.expert_map,
          .global_experts = c.global_experts};
}

MoeCombineArgs combine_args_of(const ingot_moe_combine_args* given) {
  const auto c = read_struct("args", given, kFirstMoeCombineArgsSize);
  return {c.tokens, c.hidden, c.top_k, c.m, c.d, c.rows, c.topk_weights, c.out, c.out_row_stride};
}

}  // namespace
}  // namespace ingot::c_api

using namespace ingot::c_api;

ingot_status ingot_moe_layer(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                             const ingot_moe_layer_args* args, const ingot_launch_options* options) {
  return guarded(
      [&] { moe_layer(runtime_of(runtime), layer_args_of(args), launch_of(device, stream, options)); });
}

ingot_status ingot_moe_layer_workspace_bytes(const ingot_moe_layer_args* args, int64_t* bytes) {
  return guarded([&] {
    int64_t& result = required("bytes", bytes) = 0;
    result = moe_layer_workspace_bytes(layer_args_of(args));
  });
}

ingot_status ingot_prepare_moe_layer(ingot_runtime* runtime, int32_t device, const ingot_moe_layer_args* args,
                                     const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return prepare_moe_layer(runtime_of(runtime), layer_args_of(args), launch_of(device, nullptr, options));
  });
}

ingot_status ingot_launch_moe_layer(const ingot_prepared* prepared, CUstream_st* stream,
                                    const ingot_moe_layer_pointers* pointers) {
  return guarded(
      [&] { prepared_as<ingot::PreparedMoeLayer>(prepared).launch(stream, layer_pointers_of(pointers)); });
}

ingot_status ingot_moe_dispatch(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                                const ingot_moe_dispatch_args* args, const ingot_launch_options* options) {
  return guarded(
      [&] { moe_dispatch(runtime_of(runtime), dispatch_args_of(args), launch_of(device, stream, options)); });
}

ingot_status ingot_moe_dispatch_rows(const ingot_moe_dispatch_args* args, int64_t* rows) {
  return guarded([&] {
    int64_t& result = required("rows", rows) = 0;
    result = moe_dispatch_rows(dispatch_args_of(args));
  });
}

ingot_status ingot_moe_combine(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                               const ingot_moe_combine_args* args, const ingot_launch_options* options) {
  return guarded(
      [&] { moe_combine(runtime_of(runtime), combine_args_of(args), launch_of(device, stream, options)); });
}
