// The C API of the FP8 quantisers.
#include "runtime/api/c_boundary.h"

namespace ingot::c_api {

// Each is the sum of its eight-byte and its four-byte fields.
template <>
inline constexpr bool kHasNoPadding<ingot_quantize_fp8_args> = sizeof(ingot_quantize_fp8_args) ==
                                                               10 * 8 + 6 * 4;
template <>
inline constexpr bool kHasNoPadding<ingot_quantize_fp8_blocks_args> =
    sizeof(ingot_quantize_fp8_blocks_args) == 8 * 8 + 4 * 4;

namespace {

static_assert(INGOT_INPUT_BF16 == static_cast<int>(InputType::bf16) &&
              INGOT_INPUT_FP16 == static_cast<int>(InputType::fp16) &&
              INGOT_INPUT_FP32 == static_cast<int>(InputType::fp32) &&
              INGOT_INPUT_E4M3 == static_cast<int>(InputType::e4m3) &&
              INGOT_UE8M0 == static_cast<int>(ScaleFormat::ue8m0) &&
              INGOT_SCALE_NOT_POWER_OF_TWO == kStatusScaleNotPowerOfTwo);

QuantizeFp8Args quantize_args_of(const ingot_quantize_fp8_args* given) {
  const auto c = read_struct("args", given, kFirstQuantizeArgsSize);
  QuantizeFp8Args args{.m = c.m,
                       .k = c.k,
                       .x = c.x,
                       .q = c.q,
                       .scales = c.scales,
                       .input_type = static_cast<InputType>(c.input_type),
                       .scale_format = static_cast<ScaleFormat>(c.scale_format),
                       .scale_layout = static_cast<ScaleLayout>(c.scale_layout),
                       .scale_stride = c.scale_stride,
                       .x_row_stride = c.x_row_stride,
                       .q_row_stride = c.q_row_stride,
                       .power_of_two = c.power_of_two != 0,
                       .swiglu = c.swiglu != 0,
                       .m_indices = c.m_indices};
  if (c.amax_floor != 0) args.amax_floor = c.amax_floor;
  return args;
}

QuantizeFp8Pointers quantize_pointers_of(const ingot_quantize_fp8_pointers* given) {
  if (given == nullptr) return {};
  const auto c = read_struct("pointers", given, kFirstQuantizePointersSize);
  return {c.x, c.q, c.scales, c.m_indices};
}

QuantizeFp8BlocksArgs quantize_blocks_args_of(const ingot_quantize_fp8_blocks_args* given) {
  const auto c = read_struct("args", given, kFirstQuantizeBlocksArgsSize);
  if (c.reserved != 0) refuse("reserved", "must be 0, not {}", c.reserved);
  QuantizeFp8BlocksArgs args{.n = c.n,
                             .k = c.k,
                             .x = c.x,
                             .q = c.q,
                             .scales = c.scales,
                             .input_type = static_cast<InputType>(c.input_type),
                             .x_scales = c.x_scales,
                             .power_of_two = c.power_of_two != 0};
  if (c.groups != 0) args.groups = c.groups;
  if (c.amax_floor != 0) args.amax_floor = c.amax_floor;
  return args;
}

PackUe8m0Args pack_args_of(const ingot_pack_ue8m0_args* given) {
  const auto c = read_struct("args", given, kFirstPackArgsSize);
  PackUe8m0Args args{.rows = c.rows,
                     .k_blocks = c.k_blocks,
                     .scales = c.scales,
                     .packed = c.packed,
                     .packed_layout = static_cast<ScaleLayout>(c.packed_layout),
                     .packed_stride = c.packed_stride,
                     .packed_group_stride = c.packed_group_stride,
                     .scale_group_stride = c.scale_group_stride,
                     .scale_row_stride = c.scale_row_stride,
                     .scale_block_stride = c.scale_block_stride,
                     .status = c.status};
  if (c.groups != 0) args.groups = c.groups;
  if (c.rows_per_scale != 0) args.rows_per_scale = c.rows_per_scale;
  return args;
}

}  // namespace
}  // namespace ingot::c_api

using namespace ingot::c_api;

ingot_status ingot_quantize_fp8(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                                const ingot_quantize_fp8_args* args, const ingot_launch_options* options) {
  return guarded(
      [&] { quantize_fp8(runtime_of(runtime), quantize_args_of(args), launch_of(device, stream, options)); });
}

ingot_status ingot_prepare_quantize_fp8(ingot_runtime* runtime, int32_t device,
                                        const ingot_quantize_fp8_args* args,
                                        const ingot_launch_options* options, ingot_prepared** prepared) {
  return give_prepared(prepared, [&] {
    return prepare_quantize_fp8(runtime_of(runtime), quantize_args_of(args),
                                launch_of(device, nullptr, options));
  });
}

ingot_status ingot_launch_quantize_fp8(const ingot_prepared* prepared, CUstream_st* stream,
                                       const ingot_quantize_fp8_pointers* pointers) {
  return guarded([&] {
    prepared_as<ingot::PreparedQuantizeFp8>(prepared).launch(stream, quantize_pointers_of(pointers));
  });
}

ingot_status ingot_quantize_fp8_blocks(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                                       const ingot_quantize_fp8_blocks_args* args,
                                       const ingot_launch_options* options) {
  return guarded([&] {
    quantize_fp8_blocks(runtime_of(runtime), quantize_blocks_args_of(args),
                        launch_of(device, stream, options));
  });
}

ingot_status ingot_pack_ue8m0(ingot_runtime* runtime, int32_t device, CUstream_st* stream,
                              const ingot_pack_ue8m0_args* args, const ingot_launch_options* options) {
  return guarded(
      [&] { pack_ue8m0(runtime_of(runtime), pack_args_of(args), launch_of(device, stream, options)); });
}
