// The FP8 quantisers on tensors.
#include <algorithm>

#include "ingot/fp8_quantize.h"
#include "runtime/base/error.h"
#include "runtime/python/native/layouts.h"
#include "runtime/python/native/origins.h"
#include "runtime/python/native/tensor.h"
#include "runtime/python/native/values.h"

namespace ingot::python {
namespace quantization {
namespace {

template <class Args>
void enqueue(void (*function)(Runtime&, const Args&, const Launch&), Runtime& runtime, const Args& args,
             const Operands& operands, nb::handle pdl, nb::handle max_sms,
             std::initializer_list<Origin> origins) {
  Launch launch = launch_options(pdl, max_sms, nb::none());
  operands.place(launch);
  in_runtime(origins, [&] { function(runtime, args, launch); });
}

// A matrix becomes a stack of one.
Tensor as_stack(Tensor tensor, Dtype dtype) {
  if (tensor.dimensions == 2) {
    tensor.shape = {1, tensor.shape[0], tensor.shape[1]};
    tensor.strides = {0, tensor.strides[0], tensor.strides[1]};
    tensor.dimensions = 3;
  }
  tensor.require(dtype, 3);
  return tensor;
}

// The runtime would take a stride of 0 for the dense one.
void refuse_broadcast(const Tensor& tensor) {
  for (std::size_t i = 0; i < tensor.dimensions; ++i) {
    if (tensor.strides[i] == 0 && tensor.steps(i)) {
      refuse(tensor.name, "must not be broadcast, but its strides are {}", tensor.describe(tensor.strides));
    }
  }
}

void quantize_tokens(Runtime& runtime, nb::handle of_x, nb::handle of_out, nb::handle of_out_scale,
                     nb::handle of_m_indices, nb::handle power_of_two, nb::handle amax_floor,
                     nb::handle swiglu, nb::handle pdl, nb::handle max_sms) {
  Operands operands;
  const Tensor x = operands.read("x", of_x);
  const Tensor out = operands.read("out", of_out);
  const Tensor scale = operands.read("out_scale", of_out_scale);
  const bool packed = scale.dtype == kInt32;
  QuantizeFp8Args args{.m = x.shape[0],
                       .k = x.shape[1],
                       .x = x.data,
                       .q = out.data,
                       .scales = scale.data,
                       .input_type = wide_type_of(x),
                       .scale_format = packed ? ScaleFormat::ue8m0 : ScaleFormat::fp32,
                       .x_row_stride = x.strides[0],
                       .q_row_stride = out.strides[0],
                       .amax_floor = static_cast<float>(real_of("amax_floor", amax_floor)),
                       .power_of_two = integer_of("power_of_two", power_of_two) != 0,
                       .swiglu = integer_of("swiglu", swiglu) != 0};
  x.require(x.dtype, 2);
  x.require_rows();
  if (args.swiglu) {
    if (args.k % 2 != 0) refuse("x", "must have an even number of columns for SwiGLU, not {}", args.k);
    args.k /= 2;
  }
  out.require(kE4M3, 2);
  out.require_shape({args.m, args.k}, "[m, k]");
  out.require_rows();
  scale.require(packed ? kInt32 : kFloat32, 2);
  scale.require_shape({args.m, parts_of(args.k, packed ? 512 : 128)},
                      packed ? "[m, ceil(k / 512)]" : "[m, ceil(k / 128)]");
  std::tie(args.scale_layout, args.scale_stride) = word_layout_of(scale);
  if (!of_m_indices.is_none()) {
    const Tensor labels = operands.read("m_indices", of_m_indices);
    labels.require(kInt32, 1);
    labels.require_shape({args.m}, "[m]");
    labels.require_contiguous();
    args.m_indices = labels.as<std::int32_t>();
  }
  enqueue(quantize_fp8, runtime, args, operands, pdl, max_sms,
          {{"m", "x"},
           {"k", "x"},
           {"x_row_stride", "x"},
           {"q", "out"},
           {"q_row_stride", "out"},
           {"scales", "out_scale"},
           {"scale_stride", "out_scale"}});
}

void quantize_blocks(Runtime& runtime, nb::handle of_x, nb::handle of_x_scale, nb::handle of_out,
                     nb::handle of_out_scale, nb::handle power_of_two, nb::handle amax_floor, nb::handle pdl,
                     nb::handle max_sms) {
  Operands operands;
  const bool requantizes = !of_x_scale.is_none();
  const Tensor given = operands.read("x", of_x);
  const Tensor x = as_stack(given, requantizes ? kE4M3 : given.dtype);
  x.require_contiguous();
  QuantizeFp8BlocksArgs args{.groups = x.shape[0],
                             .n = x.shape[1],
                             .k = x.shape[2],
                             .x = x.data,
                             .input_type = requantizes ? InputType::e4m3 : wide_type_of(x),
                             .amax_floor = static_cast<float>(real_of("amax_floor", amax_floor)),
                             .power_of_two = integer_of("power_of_two", power_of_two) != 0};
  const auto read_scales = [&](std::string_view name, nb::handle object) {
    const Tensor scales = as_stack(operands.read(name, object), kFloat32);
    scales.require_shape({args.groups, parts_of(args.n, 128), parts_of(args.k, 128)},
                         "[groups, ceil(n / 128), ceil(k / 128)]");
    scales.require_contiguous();
    return scales.as<float>();
  };
  if (requantizes) args.x_scales = read_scales("x_scale", of_x_scale);
  args.scales = read_scales("out_scale", of_out_scale);
  const Tensor out = as_stack(operands.read("out", of_out), kE4M3);
  out.require_shape({args.groups, args.n, args.k}, "[groups, n, k]");
  out.require_contiguous();
  args.q = out.data;
  enqueue(quantize_fp8_blocks, runtime, args, operands, pdl, max_sms,
          {{"groups", "x"},
           {"n", "x"},
           {"k", "x"},
           {"x_scales", "x_scale"},
           {"q", "out"},
           {"scales", "out_scale"}});
}

void pack_scales(Runtime& runtime, nb::handle of_scale, nb::handle of_out, nb::handle of_status,
                 nb::handle rows_per_scale, nb::handle pdl, nb::handle max_sms) {
  Operands operands;
  const Tensor scale = as_stack(operands.read("scale", of_scale), kFloat32);
  const Tensor out = as_stack(operands.read("out", of_out), kInt32);
  refuse_broadcast(scale);
  refuse_broadcast(out);
  PackUe8m0Args args{.groups = scale.shape[0],
                     .rows = out.shape[1],
                     .k_blocks = scale.shape[2],
                     .scales = scale.as<float>(),
                     .packed = out.data,
                     .rows_per_scale = static_cast<std::int32_t>(std::clamp<std::int64_t>(
                         integer_of("rows_per_scale", rows_per_scale), 1, INT32_MAX)),
                     .packed_group_stride = out.strides[0],
                     .scale_group_stride = scale.strides[0],
                     .scale_row_stride = scale.strides[1],
                     .scale_block_stride = scale.strides[2]};
  if (parts_of(args.rows, args.rows_per_scale) != scale.shape[1]) {
    refuse("out", "has {} rows, which need {} rows of scales, not {}", args.rows,
           parts_of(args.rows, args.rows_per_scale), scale.shape[1]);
  }
  out.require_shape({args.groups, args.rows, parts_of(args.k_blocks, 4)}, "[groups, rows, ceil(k / 512)]");
  std::tie(args.packed_layout, args.packed_stride) = word_layout_of(out);
  if (!of_status.is_none()) {
    const Tensor word = operands.read("status", of_status);
    word.require(kInt32, 1);
    word.require_shape({1}, "of one word");
    args.status = word.as<std::uint32_t>();
  }
  enqueue(pack_ue8m0, runtime, args, operands, pdl, max_sms,
          {{"groups", "scale"},
           {"k_blocks", "scale"},
           {"scales", "scale"},
           {"scale_group_stride", "scale"},
           {"scale_row_stride", "scale"},
           {"scale_block_stride", "scale"},
           {"rows", "out"},
           {"packed", "out"},
           {"packed_stride", "out"},
           {"packed_group_stride", "out"}});
}

}  // namespace
}  // namespace quantization

void bind_quantization(nb::class_<Runtime>& runtime) {
  define_taking_none<9>(runtime, "quantize_fp8", quantization::quantize_tokens);
  define_taking_none<8>(runtime, "quantize_fp8_blocks", quantization::quantize_blocks);
  define_taking_none<6>(runtime, "pack_ue8m0", quantization::pack_scales);
}

}  // namespace ingot::python
