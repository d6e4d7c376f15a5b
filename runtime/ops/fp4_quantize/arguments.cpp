#include "runtime/ops/fp4_quantize/arguments.h"

#include "runtime/ops/mm_fp4/formats.h"

namespace ingot::ops::fp4_quantize {
namespace {

using kernels::Fp4ScaleMap;
using kernels::u32;
using kernels::u8;
using mm_fp4::check_scale_bytes;
using mm_fp4::checked_scale_map;
using mm_fp4::footprint_of;

constexpr std::int64_t kVectorBytes = 16;
constexpr std::int64_t kSliceBytes = kernels::fp4_quantize::kSlice / 2;
// The kernels keep strides and padded rows in 32 bits.
constexpr std::int64_t kLongestStride = std::int64_t{1} << 31;
constexpr std::int64_t kMostRows = std::int64_t{1} << 30;
constexpr std::int64_t kMostGroups = std::int64_t{1} << 20;

void check_scales(std::string_view name, const void* scales, const Fp4ScaleMap& map, Nulls nulls) {
  const bool linear = map.layout == kernels::Fp4Layout::kLinear;
  check_pointer(name, scales, linear ? 1 : kernels::fp4_quantize::kScalesPerRun, nulls);
}

template <class Args>
RowParams row_params(const Args& args, std::string_view type_name, InputType type, Direction direction,
                     Nulls nulls) {
  check_enum(type_name, type, InputType::fp32, "bf16, fp16 or fp32");
  RowParams p{};
  p.map = checked_scale_map("scale_layout", args.format, args.scale_layout, args.k);
  check_scale_bytes("scale_bytes", args.scale_bytes, args.format, p.map, args.m);
  p.wide_row_stride =
      static_cast<u32>(settled_stride("x_row_stride", args.x_row_stride, args.k,
                                      kVectorBytes / (type == InputType::fp32 ? 4 : 2), kLongestStride));
  p.q_row_bytes =
      static_cast<u32>(settled_stride("q_row_bytes", args.q_row_bytes, args.k / 2, 1, kLongestStride));
  if (p.q_row_bytes % kSliceBytes != 0) {
    refuse("q_row_bytes", "must be a multiple of {}, not {}", kSliceBytes, p.q_row_bytes);
  }
  p.m = static_cast<u32>(args.m);
  p.k = static_cast<u32>(args.k);
  p.wide_type = static_cast<kernels::fp4_quantize::Input>(type);
  p.mx = args.format == Fp4Format::mxfp4;
  p.inverse_global_scale = args.inverse_global_scale;
  // Both directions share the kernel's argument, and each writes only its outputs.
  bind_pointers({args.x, const_cast<void*>(args.q), const_cast<void*>(args.scales), args.global_scale}, p,
                direction, args.m == 0 ? Nulls::allowed : nulls);
  return p;
}

}  // namespace

void bind_pointers(const QuantizeFp4Pointers& pointers, RowParams& params, Direction direction, Nulls nulls) {
  if (pointers.x != nullptr) params.wide = const_cast<void*>(pointers.x);
  if (pointers.q != nullptr) params.q = static_cast<u8*>(pointers.q);
  if (pointers.scales != nullptr) params.scales = static_cast<u8*>(pointers.scales);
  if (pointers.global_scale != nullptr) params.global_scale = pointers.global_scale;
  check_pointer("x", params.wide, kVectorBytes, nulls);
  check_pointer("q", params.q, kSliceBytes, nulls);
  check_scales("scales", params.scales, params.map, nulls);
  check_pointer("global_scale", params.global_scale, sizeof(float), Nulls::allowed);
  if (params.mx && params.global_scale != nullptr) refuse("global_scale", "is only for NVFP4");
  const bool quantizes = direction == Direction::quantize;
  if (quantizes && !params.mx && params.global_scale == nullptr && nulls == Nulls::refused) {
    refuse(
        "global_scale",
        "is required for NVFP4, whose scales have a narrow range: give 448 * 6 over the largest magnitude");
  }
  const std::int64_t element = params.wide_type == kernels::fp4_quantize::Input::kFp32 ? 4 : 2;
  check_overlaps(
      {reads("global_scale", params.global_scale, {sizeof(float)}),
       {"x", params.wide, Footprint{params.k * element}.times(params.m, params.wide_row_stride * element),
        !quantizes},
       {"q", params.q, Footprint{params.k / 2}.times(params.m, params.q_row_bytes), quantizes},
       {"scales", params.scales, footprint_of(params.map, params.m), quantizes}});
}

RowParams checked_params(const QuantizeFp4Args& args, Nulls nulls) {
  return row_params(args, "input_type", args.input_type, Direction::quantize, nulls);
}

RowParams checked_params(const DequantizeFp4Args& args) {
  return row_params(args, "output_type", args.output_type, Direction::dequantize, Nulls::refused);
}

std::int64_t checked_rows(const ConvertFp4ScalesArgs& args) {
  if (args.groups < 1 || args.groups > kMostGroups) {
    refuse("groups", "must be from 1 to {}, not {}", kMostGroups, args.groups);
  }
  if (args.rows < 0 || args.rows > kMostRows / args.groups) {
    refuse("rows", "must be from 0 to {}, not {}", kMostRows / args.groups, args.rows);
  }
  return args.groups * args.rows;
}

ConvertParams checked_params(const ConvertFp4ScalesArgs& args) {
  const ConvertParams p{.from = static_cast<const u8*>(args.from),
                        .to = static_cast<u8*>(args.to),
                        .from_map = checked_scale_map("from_layout", args.format, args.from_layout, args.k),
                        .to_map = checked_scale_map("to_layout", args.format, args.to_layout, args.k),
                        .groups = static_cast<u32>(args.groups),
                        .rows = static_cast<u32>(args.rows)};
  check_scale_bytes("from_bytes", args.from_bytes, args.format, p.from_map, args.rows);
  check_scale_bytes("to_bytes", args.to_bytes, args.format, p.to_map, args.rows);
  if (args.rows == 0) return p;
  check_scales("from", p.from, p.from_map, Nulls::refused);
  check_scales("to", p.to, p.to_map, Nulls::refused);
  check_overlaps({reads("from", p.from, footprint_of(p.from_map, p.rows, p.groups)),
                  writes("to", p.to, footprint_of(p.to_map, p.rows, p.groups))});
  return p;
}

}  // namespace ingot::ops::fp4_quantize
