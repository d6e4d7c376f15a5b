// The mixture-of-experts layer, and its first and last steps, on tensors.
#include "ingot/moe.h"

#include "runtime/python/native/layouts.h"
#include "runtime/python/native/origins.h"
#include "runtime/python/native/values.h"
#include "runtime/python/native/workspace.h"

namespace ingot::python {
namespace moe {
namespace {

using Handle = nb::handle;

// A BF16 row for each token.
Tensor read_tokens(Operands& operands, std::string_view name, Handle object) {
  const Tensor tokens = operands.read(name, object);
  tokens.require(kBFloat16, 2);
  tokens.require_rows();
  return tokens;
}

Tensor read_dense(Operands& operands, std::string_view name, Handle object, Dtype dtype,
                  std::initializer_list<std::int64_t> shape, std::string_view meaning) {
  const Tensor tensor = operands.read(name, object);
  tensor.require(dtype, shape.size());
  tensor.require_shape(shape, meaning);
  tensor.require_contiguous();
  return tensor;
}

struct Choices {
  Choices(Operands& operands, Handle object, std::int64_t tokens) : ids(operands.read("topk_ids", object)) {
    if (ids.dtype != kInt32 && ids.dtype != kInt64)
      refuse("topk_ids", "must have the dtype int32 or int64, not {}", name_of(ids.dtype));
    ids.require(ids.dtype, 2);
    ids.require_shape({tokens, top_k()}, "[tokens, top_k]");
    ids.require_contiguous();
  }

  [[nodiscard]] std::int64_t top_k() const { return ids.shape[1]; }
  [[nodiscard]] ExpertIdType type() const {
    return ids.dtype == kInt64 ? ExpertIdType::int64 : ExpertIdType::int32;
  }

  Tensor ids;
};

std::uint32_t* status_of(Operands& operands, Handle status) {
  if (status.is_none()) return nullptr;
  return read_dense(operands, "status", status, kInt32, {1}, "of one word").as<std::uint32_t>();
}

template <class Args>
void read_expert_map(Operands& operands, Handle object, Args& args) {
  if (object.is_none()) return;
  const Tensor map = operands.read("expert_map", object);
  map.require(kInt32, 1);
  map.require_contiguous();
  if (map.empty()) refuse("expert_map", "must not be empty");
  args.expert_map = map.as<std::int32_t>();
  args.global_experts = map.shape[0];
}

// Whether they have words for each of the weights' rows.
bool check_weight_scales(const Tensor& scales, const Tensor& weights, bool packed) {
  scales.require(packed ? kInt32 : kFloat32, 3);
  const bool per_row = packed && scales.shape[1] == weights.shape[1];
  scales.require_shape({weights.shape[0], per_row ? weights.shape[1] : parts_of(weights.shape[1], 128),
                        parts_of(weights.shape[2], packed ? 512 : 128)},
                       packed ? "[experts, rows or ceil(rows / 128), ceil(columns / 512)]"
                              : "[experts, ceil(rows / 128), ceil(columns / 128)]");
  return per_row;
}

void describe_weight_scales(const Tensor& of_gate_up, const Tensor& gate_up, const Tensor& of_down,
                            const Tensor& down, MoeLayerArgs& args) {
  const bool packed = of_gate_up.dtype == kInt32;
  args.scale_format = packed ? ScaleFormat::ue8m0 : ScaleFormat::fp32;
  args.weight_scales_per_row = check_weight_scales(of_gate_up, gate_up, packed);
  if (check_weight_scales(of_down, down, packed) != args.weight_scales_per_row)
    refuse("down_scale", "must have words for each row if, and only if, 'gate_up_scale' has");
  // An array with one row or one word is in both layouts.
  const auto has_one_layout = [](const Tensor& scales) { return scales.steps(1) && scales.steps(2); };
  const ScaleLayout first = b_scale_layout(of_gate_up);
  const ScaleLayout second = b_scale_layout(of_down);
  if (first != second && has_one_layout(of_gate_up) && has_one_layout(of_down))
    refuse("down_scale", "must be transposed if, and only if, 'gate_up_scale' is");
  args.weight_scale_layout = has_one_layout(of_gate_up) ? first : second;
}

void run_layer(Runtime& runtime, Handle of_x, Handle topk_ids, Handle topk_weights, Handle of_gate_up,
               Handle gate_up_scale, Handle of_down, Handle down_scale, Handle of_out, Handle of_workspace,
               Handle status, Handle expert_map, Handle alignment, Handle valid_rows, Handle batch_invariant,
               Handle pdl, Handle max_sms) {
  Operands operands;
  const Tensor x = read_tokens(operands, "x", of_x);
  const std::int64_t tokens = x.shape[0];
  const std::int64_t hidden = x.shape[1];
  const Choices choices(operands, topk_ids, tokens);
  const Tensor weights = read_dense(operands, "topk_weights", topk_weights, kFloat32,
                                    {tokens, choices.top_k()}, "[tokens, top_k]");
  const Tensor down = operands.read("down", of_down);
  down.require(kE4M3, 3);
  const std::int64_t experts = down.shape[0];
  const std::int64_t intermediate = down.shape[2];
  down.require_shape({experts, hidden, intermediate}, "[experts, hidden, intermediate]");
  down.require_contiguous();
  const Tensor gate_up =
      read_dense(operands, "gate_up", of_gate_up, kE4M3, {experts, 2 * intermediate, hidden},
                 "[experts, 2 * intermediate, hidden]");
  const Tensor gate_up_scales = operands.read("gate_up_scale", gate_up_scale);
  const Tensor down_scales = operands.read("down_scale", down_scale);
  const Tensor out = read_tokens(operands, "out", of_out);
  out.require_shape({tokens, hidden}, "[tokens, hidden]");

  MoeLayerArgs args{.tokens = tokens,
                    .hidden = hidden,
                    .intermediate = intermediate,
                    .experts = experts,
                    .top_k = choices.top_k(),
                    .x = x.data,
                    .topk_ids = choices.ids.data,
                    .topk_weights = weights.as<float>(),
                    .gate_up = gate_up.data,
                    .gate_up_scales = gate_up_scales.data,
                    .down = down.data,
                    .down_scales = down_scales.data,
                    .out = out.data,
                    .id_type = choices.type(),
                    .x_row_stride = x.strides[0],
                    .out_row_stride = out.strides[0],
                    .alignment = integer_of("alignment", alignment),
                    .status = status_of(operands, status),
                    .batch_invariant = integer_of("batch_invariant", batch_invariant) != 0};
  read_expert_map(operands, expert_map, args);
  describe_weight_scales(gate_up_scales, gate_up, down_scales, down, args);
  if (!valid_rows.is_none()) args.valid_rows = integer_of("valid_rows", valid_rows);
  const std::initializer_list<Origin> origins = {
      {"tokens", "x"},     {"hidden", "x"},       {"x_row_stride", "x"},    {"intermediate", "down"},
      {"experts", "down"}, {"top_k", "topk_ids"}, {"out_row_stride", "out"}};
  args.workspace_bytes = in_runtime(origins, [&] { return moe_layer_workspace_bytes(args); });
  const Workspace workspace(operands, of_workspace, of_x, args.workspace_bytes);
  args.workspace = workspace.data();
  Launch launch = launch_options(pdl, max_sms, nb::none());
  operands.place(launch);
  in_runtime(origins, [&] { moe_layer(runtime, args, launch); });
}

void run_dispatch(Runtime& runtime, Handle of_x, Handle topk_ids, Handle of_a, Handle a_scale,
                  Handle m_indices, Handle rows, Handle status, Handle expert_map, Handle experts,
                  Handle layout, Handle alignment, Handle pdl, Handle max_sms, Handle program) {
  Operands operands;
  const Tensor x = read_tokens(operands, "x", of_x);
  const Choices choices(operands, topk_ids, x.shape[0]);
  const Tensor scales = operands.read("a_scale", a_scale);
  const bool packed = scales.dtype == kInt32;
  scales.require(packed ? kInt32 : kFloat32, 2);
  MoeDispatchArgs args{.tokens = x.shape[0],
                       .hidden = x.shape[1],
                       .experts = integer_of("experts", experts),
                       .top_k = choices.top_k(),
                       .m = scales.shape[0],
                       .x = x.data,
                       .topk_ids = choices.ids.data,
                       .a_scales = scales.data,
                       .id_type = choices.type(),
                       .layout = group_layout_of(layout),
                       .alignment = integer_of("alignment", alignment),
                       .scale_format = packed ? ScaleFormat::ue8m0 : ScaleFormat::fp32,
                       .x_row_stride = x.strides[0],
                       .status = status_of(operands, status)};
  read_expert_map(operands, expert_map, args);
  scales.require_shape({args.m, parts_of(args.hidden, packed ? 512 : 128)}, "[m, words]");
  std::tie(args.a_scale_layout, args.a_scale_stride) = word_layout_of(scales);
  const std::int64_t indices = args.layout == GroupLayout::indptr ? args.experts + 1 : args.m;
  args.a = read_dense(operands, "a", of_a, kE4M3, {args.m, args.hidden}, "[m, hidden]").data;
  args.m_indices =
      read_dense(operands, "m_indices", m_indices, kInt32, {indices}, "of its layout").as<std::int32_t>();
  args.rows = read_dense(operands, "rows", rows, kInt32, {args.tokens, args.top_k}, "[tokens, top_k]")
                  .as<std::int32_t>();
  Launch launch = launch_options(pdl, max_sms, program);
  operands.place(launch);
  in_runtime({{"tokens", "x"}, {"hidden", "x"}, {"x_row_stride", "x"}, {"top_k", "topk_ids"}},
             [&] { moe_dispatch(runtime, args, launch); });
}

void run_combine(Runtime& runtime, Handle of_d, Handle of_rows, Handle topk_weights, Handle of_out,
                 Handle pdl, Handle max_sms) {
  Operands operands;
  const Tensor d = read_tokens(operands, "d", of_d);
  d.require_contiguous();
  const Tensor rows = operands.read("rows", of_rows);
  rows.require(kInt32, 2);
  rows.require_contiguous();
  const Tensor weights = read_dense(operands, "topk_weights", topk_weights, kFloat32,
                                    {rows.shape[0], rows.shape[1]}, "[tokens, top_k]");
  const Tensor out = read_tokens(operands, "out", of_out);
  out.require_shape({rows.shape[0], d.shape[1]}, "[tokens, hidden]");
  const MoeCombineArgs args{.tokens = rows.shape[0],
                            .hidden = d.shape[1],
                            .top_k = rows.shape[1],
                            .m = d.shape[0],
                            .d = d.data,
                            .rows = rows.as<std::int32_t>(),
                            .topk_weights = weights.as<float>(),
                            .out = out.data,
                            .out_row_stride = out.strides[0]};
  Launch launch = launch_options(pdl, max_sms, nb::none());
  operands.place(launch);
  in_runtime({{"tokens", "rows"}, {"top_k", "rows"}, {"m", "d"}, {"hidden", "d"}, {"out_row_stride", "out"}},
             [&] { moe_combine(runtime, args, launch); });
}

// FP32 scales take the more room.
std::int64_t workspace_bytes(Handle tokens, Handle hidden, Handle intermediate, Handle experts, Handle top_k,
                             Handle alignment) {
  return moe_layer_workspace_bytes({.tokens = integer_of("tokens", tokens),
                                    .hidden = integer_of("hidden", hidden),
                                    .intermediate = integer_of("intermediate", intermediate),
                                    .experts = integer_of("experts", experts),
                                    .top_k = integer_of("top_k", top_k),
                                    .alignment = integer_of("alignment", alignment)});
}

std::int64_t dispatch_rows(Handle tokens, Handle experts, Handle top_k, Handle layout, Handle alignment) {
  return moe_dispatch_rows({.tokens = integer_of("tokens", tokens),
                            .experts = integer_of("experts", experts),
                            .top_k = integer_of("top_k", top_k),
                            .layout = group_layout_of(layout),
                            .alignment = integer_of("alignment", alignment)});
}

}  // namespace
}  // namespace moe

void bind_moe(nb::module_& module, nb::class_<Runtime>& runtime) {
  define_taking_none<6>(module, "moe_workspace_bytes", moe::workspace_bytes);
  define_taking_none<5>(module, "moe_dispatch_rows", moe::dispatch_rows);
  define_taking_none<16>(runtime, "moe_layer", moe::run_layer);
  define_taking_none<14>(runtime, "moe_dispatch", moe::run_dispatch);
  define_taking_none<6>(runtime, "moe_combine", moe::run_combine);
}

}  // namespace ingot::python
