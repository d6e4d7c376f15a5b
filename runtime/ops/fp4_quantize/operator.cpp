// The plans of the FP4 quantisers.
#include "runtime/ops/fp4_quantize/operator.h"

#include <algorithm>

#include "kernels/fp4_quantize/params.h"
#include "runtime/ops/declared_call.h"
#include "runtime/ops/fp4_scales.h"

namespace ingot::ops::fp4_quantize {

const OperatorDefinition kDefinition = {"kernels/fp4_quantize/manifest.json", "routes/fp4_quantize.json"};

namespace {

using namespace kernels::fp4_quantize;

// In the order of the manifest, and the first three in that of InputType.
enum class Job { quantize_bf16, quantize_fp16, quantize_fp32, dequantize, convert_scales };

// With few rows, there is more padding to clear than there are slices.
std::int64_t quantizing_threads(Fp4Format format, const auto& args) {
  const kernels::Fp4ScaleMap map = scale_map(format, args.scale_layout, args.k);
  const std::int64_t rows = map.padded_rows(static_cast<u32>(args.m));
  return std::max(args.m * (args.k / kSlice), rows * ceil_div(map.columns, kScalesPerRun));
}

void check_scales(const auto& args) {
  check_fp4_scales("scale_layout", "scale_bytes", args.format, args.scale_layout, args.m, args.k,
                   args.scale_bytes);
}

// Both directions share the kernel's argument, and each writes only its outputs.
RowParams row_params(const auto& args, InputType type) {
  return {.wide = const_cast<void*>(args.x),
          .q = static_cast<u8*>(const_cast<void*>(args.q)),
          .scales = static_cast<u8*>(const_cast<void*>(args.scales)),
          .global_scale = args.global_scale,
          .map = scale_map(args.format, args.scale_layout, args.k),
          .wide_row_stride = static_cast<u32>(args.x_row_stride),
          .q_row_bytes = static_cast<u32>(args.q_row_bytes),
          .m = static_cast<u32>(args.m),
          .k = static_cast<u32>(args.k),
          .wide_type = static_cast<Input>(type),
          .format = args.format == Fp4Format::mxfp4 ? Format::kMxfp4 : Format::kNvfp4,
          .inverse_global_scale = args.inverse_global_scale};
}

struct QuantizeCall : DeclaredCall<QuantizeCall, QuantizeFp4Args, RowParams, QuantizeFp4Pointers> {
  QuantizeCall(Engine& engine, const Args& args, const Launch& launch, Nulls nulls = Nulls::refused)
      : DeclaredCall(args) {
    Shape shape(engine, kDefinition, features_from(args.input_type, args.m, args.k), launch);
    check_scales(args);
    check(args_, nulls);
    if (args.m == 0) return;
    route(shape);
    use_blocks(blocks_for(quantizing_threads(args.format, args)), launch);
  }

  static void check(Args& args, Nulls nulls) {
    check_operands(args, nulls);
    if (args.format == Fp4Format::nvfp4 && args.global_scale == nullptr && args.m != 0 &&
        nulls == Nulls::refused)
      refuse("global_scale",
             "is required for NVFP4, whose scales have a narrow range: give 448 * 6 over the amax");
  }

  static void bind(const Args& args, RowParams& params) { params = row_params(args, args.input_type); }
};

struct Mxfp8Call : DeclaredCall<Mxfp8Call, QuantizeMxfp8Args, RowParams> {
  static constexpr auto kScalesAs = Fp4Format::mxfp4;

  Mxfp8Call(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    Shape shape(engine, kDefinition, features_from(args.input_type, args.m, args.k), launch);
    check_fp4_scales("scale_layout", "scale_bytes", kScalesAs, args.scale_layout, args.m, args.k,
                     args.scale_bytes);
    check(args_, Nulls::refused);
    if (args.m == 0) return;
    route(shape);
    use_blocks(blocks_for(quantizing_threads(kScalesAs, args)), launch);
  }

  static void bind(const Args& args, RowParams& params) {
    params = row_params(QuantizeFp4Args{.m = args.m,
                                        .k = args.k,
                                        .x = args.x,
                                        .q = args.q,
                                        .scales = args.scales,
                                        .format = kScalesAs,
                                        .scale_layout = args.scale_layout,
                                        .x_row_stride = args.x_row_stride,
                                        .q_row_bytes = args.q_row_stride},
                        args.input_type);
    params.format = Format::kMxfp8;
  }
};

struct DequantizeCall : DeclaredCall<DequantizeCall, DequantizeFp4Args, RowParams> {
  DequantizeCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    Shape shape(engine, kDefinition, features_from(Job::dequantize, args.m, args.k), launch);
    check_scales(args);
    check(args_, Nulls::refused);
    if (args.m == 0) return;
    route(shape);
    use_blocks(blocks_for(args.m * (args.k / kDecodedPerThread)), launch);
  }

  static void bind(const Args& args, RowParams& params) { params = row_params(args, args.output_type); }
};

struct ConvertCall : DeclaredCall<ConvertCall, ConvertFp4ScalesArgs, ConvertParams> {
  ConvertCall(Engine& engine, const Args& args, const Launch& launch) : DeclaredCall(args) {
    Shape shape(engine, kDefinition, features_from(Job::convert_scales, args.groups * args.rows, args.k),
                launch);
    check_fp4_scales("from_layout", "from_bytes", args.format, args.from_layout, args.rows, args.k,
                     args.from_bytes);
    check_fp4_scales("to_layout", "to_bytes", args.format, args.to_layout, args.rows, args.k, args.to_bytes);
    check(args_, Nulls::refused);
    if (args.rows == 0) return;
    route(shape);
    use_blocks(args.groups * ceil_div<std::int64_t>(args.rows, kPatchRows) *
                   ceil_div<std::int64_t>(args.k / block_of(args.format), kPatchColumns),
               launch);
  }

  static void bind(const Args& args, ConvertParams& params) {
    params = {.from = static_cast<const u8*>(args.from),
              .to = static_cast<u8*>(args.to),
              .from_map = scale_map(args.format, args.from_layout, args.k),
              .to_map = scale_map(args.format, args.to_layout, args.k),
              .groups = static_cast<u32>(args.groups),
              .rows = static_cast<u32>(args.rows)};
  }
};

}  // namespace
}  // namespace ingot::ops::fp4_quantize

namespace ingot {

void quantize_fp4(Runtime& runtime, const QuantizeFp4Args& args, const Launch& launch) {
  ops::run<ops::fp4_quantize::QuantizeCall>(runtime, args, launch);
}

PreparedQuantizeFp4 prepare_quantize_fp4(Runtime& runtime, const QuantizeFp4Args& args,
                                         const Launch& launch) {
  return ops::prepare<ops::fp4_quantize::QuantizeCall>(runtime, args, launch);
}

void quantize_mxfp8(Runtime& runtime, const QuantizeMxfp8Args& args, const Launch& launch) {
  ops::run<ops::fp4_quantize::Mxfp8Call>(runtime, args, launch);
}

void dequantize_fp4(Runtime& runtime, const DequantizeFp4Args& args, const Launch& launch) {
  ops::run<ops::fp4_quantize::DequantizeCall>(runtime, args, launch);
}

void convert_fp4_scales(Runtime& runtime, const ConvertFp4ScalesArgs& args, const Launch& launch) {
  ops::run<ops::fp4_quantize::ConvertCall>(runtime, args, launch);
}

}  // namespace ingot
