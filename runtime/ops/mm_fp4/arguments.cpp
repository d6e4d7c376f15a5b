#include "runtime/ops/mm_fp4/arguments.h"

#include "runtime/ops/mm_fp4/formats.h"

namespace ingot::ops::mm_fp4 {
namespace {

constexpr std::int64_t kLongestStride = std::int64_t{1} << 36;
// Helpers count an operand's pieces in 32 bits.
constexpr std::int64_t kMostValues = std::int64_t{1} << 35;

struct Names {
  std::string_view data;
  std::string_view scales;
  std::string_view scale_layout;
  std::string_view scale_bytes;
  std::string_view row_bytes;
};
constexpr Names kA{"a", "a.scales", "a.scale_layout", "a.scale_bytes", "a.row_bytes"};
constexpr Names kB{"b", "b.scales", "b.scale_layout", "b.scale_bytes", "b.row_bytes"};

Operand checked_operand(const Names& names, const Fp4Operand& given, std::int64_t rows, const MmFp4Args& args,
                        bool fp4) {
  if (rows * args.k > kMostValues)
    refuse(names.data, "must have at most 2^35 values, not {} x {}", rows, args.k);
  const std::int64_t row_bytes =
      settled_stride(names.row_bytes, given.row_bytes, fp4 ? args.k / 2 : args.k * 2, 1, kLongestStride);
  if (const int multiple = fp4 ? 8 : 16; row_bytes % multiple != 0) {
    refuse(names.row_bytes, "must be a multiple of {}, not {}", multiple, row_bytes);
  }
  Operand operand{.data = nullptr, .row_bytes = static_cast<u64>(row_bytes), .scales = nullptr, .map = {}};
  if (fp4) {
    operand.map = checked_scale_map(names.scale_layout, args.format, given.scale_layout, args.k);
    check_scale_bytes(names.scale_bytes, given.scale_bytes, args.format, operand.map, rows);
  } else if (given.scale_layout != Fp4ScaleLayout::unstated) {
    refuse(names.scale_layout, "is only for FP4 activations");
  }
  return operand;
}

void bind_operand(const Names& names, const void* data, const void* scales, Operand& operand, bool fp4,
                  Nulls nulls) {
  if (data != nullptr) operand.data = static_cast<const u8*>(data);
  if (scales != nullptr) operand.scales = static_cast<const u8*>(scales);
  check_pointer(names.data, operand.data, 16, nulls);
  if (fp4) {
    check_pointer(names.scales, operand.scales, 16, nulls);
  } else if (scales != nullptr) {
    refuse(names.scales, "is only for FP4 activations");
  }
}

}  // namespace

void check_enumerations(const MmFp4Args& args) {
  check_enum("format", args.format, Fp4Format::mxfp4, "nvfp4 or mxfp4");
  check_enum("activations", args.activations, Activations::fp16, "fp4, bf16 or fp16");
  check_enum("output_type", args.output_type, InputType::fp16, "bf16 or fp16");
  check_enum("backend", args.backend, Fp4Backend::cudnn, "automatic, ingot, cublaslt or cudnn");
}

Problem problem_of(const MmFp4Args& args) {
  const std::int64_t d_stride =
      settled_stride("d_row_stride", args.d_row_stride, args.n,
                     args.d_row_stride == 0 || args.d_row_stride == args.n ? 1 : 8, kLongestStride);
  if (args.m * args.n > kMostValues)
    refuse("d", "must have at most 2^35 values, not {} x {}", args.m, args.n);
  return {{static_cast<u32>(args.m), static_cast<u32>(args.n), static_cast<u32>(args.k)},
          args.format == Fp4Format::mxfp4,
          args.activations,
          {checked_operand(kA, args.a, args.m, args, args.activations == Activations::fp4),
           checked_operand(kB, args.b, args.n, args, true),
           {nullptr, static_cast<u64>(d_stride) * 2, nullptr, args.output_type == InputType::fp16}}};
}

MmFp4Pointers pointers_of(const MmFp4Args& args) {
  return {args.a.data, args.a.scales, args.b.data, args.b.scales, args.d, args.alpha, args.workspace};
}

void bind_pointers(const Problem& problem, const MmFp4Pointers& pointers, Operands& operands, Nulls nulls) {
  bind_operand(kA, pointers.a, pointers.a_scales, operands.a, problem.activations == Activations::fp4, nulls);
  bind_operand(kB, pointers.b, pointers.b_scales, operands.b, true, nulls);
  if (pointers.d != nullptr) operands.d.data = static_cast<u8*>(pointers.d);
  if (pointers.alpha != nullptr) operands.d.alpha = pointers.alpha;
  if (pointers.workspace != nullptr) operands.scratch = static_cast<u8*>(pointers.workspace);
  check_pointer("d", operands.d.data, 16, nulls);
  check_pointer("alpha", operands.d.alpha, 4, Nulls::allowed);
  check_pointer("workspace", operands.scratch, 256, Nulls::allowed);
}

void check_apart(const Problem& problem, const Operands& operands, std::int64_t workspace_bytes) {
  const auto [m, n, k] = problem.sizes;
  const auto& [a, b, d, scratch] = operands;
  const bool fp4 = problem.activations == Activations::fp4;
  const auto rows = [](u32 count, u32 width, u64 stride) {
    return Footprint{width}.times(count, static_cast<std::int64_t>(stride));
  };
  check_overlaps({reads(kA.data, a.data, rows(m, fp4 ? k / 2 : k * 2, a.row_bytes)),
                  reads(kA.scales, a.scales, footprint_of(a.map, m)),
                  reads(kB.data, b.data, rows(n, k / 2, b.row_bytes)),
                  reads(kB.scales, b.scales, footprint_of(b.map, n)),
                  reads("alpha", d.alpha, {sizeof(float)}), writes("d", d.data, rows(m, n * 2, d.row_bytes)),
                  writes("workspace", scratch, {workspace_bytes})});
}

}  // namespace ingot::ops::mm_fp4
