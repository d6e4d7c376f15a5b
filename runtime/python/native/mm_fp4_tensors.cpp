#include "runtime/python/native/mm_fp4_tensors.h"

#include <functional>
#include <numeric>

#include "runtime/base/error.h"

namespace ingot::python {
namespace {

constexpr Dtype kByte = dtype_of(1, 8);
constexpr Dtype kPowerOfTwoScale = dtype_of(14, 8);
constexpr std::uint8_t kE2M1Code = 17;

bool holds_fp4(const Tensor& tensor) {
  return tensor.dtype == kByte ||
         (tensor.dtype.code == kE2M1Code && tensor.dtype.bits * tensor.dtype.lanes == 8);
}

std::int64_t elements_of(const Tensor& tensor) {
  return std::accumulate(tensor.shape.begin(), tensor.shape.begin() + tensor.dimensions, std::int64_t{1},
                         std::multiplies());
}

std::optional<Tensor> read_if_given(Operands& operands, std::string_view name, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(operands.read(name, object));
}

Activations activations_of(const Tensor& a) {
  if (holds_fp4(a)) return Activations::fp4;
  if (a.dtype == kBFloat16) return Activations::bf16;
  if (a.dtype == kFloat16) return Activations::fp16;
  refuse("a", "must be uint8, float4_e2m1fn_x2, bfloat16 or float16, not {}", name_of(a.dtype));
}

void check_weights(const Tensor& b) {
  if (!holds_fp4(b)) refuse("b", "must be uint8 or float4_e2m1fn_x2, not {}", name_of(b.dtype));
  b.require(b.dtype, 2);
  if ((b.steps(0) && b.strides[0] != 1) || (b.steps(1) && b.strides[1] < b.shape[0])) {
    refuse("b",
           "must be the transposed view, weight.T, of rows [n, k / 2], but its shape is {} and its strides "
           "are {}",
           b.describe(b.shape), b.describe(b.strides));
  }
}

// FlashInfer lets MXFP4's scales be typed as E4M3 too.
void check_scale_type(const Tensor& scales, Fp4Format format) {
  if (scales.dtype == kByte || scales.dtype == kE4M3) return;
  if (format == Fp4Format::nvfp4)
    refuse(scales.name, "must be float8_e4m3fn or uint8 for NVFP4, not {}", name_of(scales.dtype));
  if (scales.dtype != kPowerOfTwoScale)
    refuse(scales.name, "must be float8_e8m0fnu or uint8 for MXFP4, not {}", name_of(scales.dtype));
}

// A contiguous matrix could be the scales, or a copy of their transpose, which has other bytes.
void check_weight_scales(const Tensor& scales) {
  if (scales.dimensions != 2) return scales.require_contiguous();
  if (!scales.has_strides(std::array{std::int64_t{1}, scales.shape[0]})) {
    refuse(scales.name,
           "must be flat, or the transposed view, scales.T, of contiguous scales, but its shape is {} and "
           "its strides are {}",
           scales.describe(scales.shape), scales.describe(scales.strides));
  }
}

void check_alpha(const Tensor& alpha) {
  alpha.require(kFloat32, alpha.dimensions);
  if (elements_of(alpha) != 1)
    refuse("alpha", "must have one element, for all rows, but its shape is {}", alpha.describe(alpha.shape));
}

}  // namespace

MmFp4Tensors::MmFp4Tensors(Operands& operands, const MmFp4Handles& handles)
    : a(operands.read("a", handles.a)),
      b(operands.read("b", handles.b)),
      a_descale(read_if_given(operands, "a_descale", handles.a_descale)),
      b_descale(operands.read("b_descale", handles.b_descale)),
      alpha(read_if_given(operands, "alpha", handles.alpha)),
      out(operands.read("out", handles.out)) {
  const bool fp4 = activations_of(a) == Activations::fp4;
  if (fp4 && !a_descale) refuse("a_descale", "must be a tensor for FP4 activations, not None");
  if (!fp4 && a_descale) refuse("a_descale", "must be None for {} activations", name_of(a.dtype));
  if (alpha) check_alpha(*alpha);
}

MmFp4Args MmFp4Tensors::arguments(Fp4Format format) const {
  const Activations activations = activations_of(a);
  const bool fp4 = activations == Activations::fp4;
  a.require(a.dtype, 2);
  a.require_rows();
  check_weights(b);
  const std::int64_t m = a.shape[0];
  const std::int64_t n = b.shape[1];
  const std::int64_t k = b.shape[0] * 2;
  if (a.shape[1] != (fp4 ? k / 2 : k)) {
    refuse("a", "must have the shape [m, {}] = [{}, {}] for a b of shape [k / 2, n] = {}, not {}",
           fp4 ? "k / 2" : "k", m, fp4 ? k / 2 : k, b.describe(b.shape), a.describe(a.shape));
  }
  if (a_descale) {
    check_scale_type(*a_descale, format);
    a_descale->require_contiguous();
  }
  check_scale_type(b_descale, format);
  check_weight_scales(b_descale);
  if (out.dtype != kBFloat16 && out.dtype != kFloat16)
    refuse("out", "must be bfloat16 or float16, not {}", name_of(out.dtype));
  out.require(out.dtype, 2);
  out.require_shape({m, n}, "[m, n]");
  out.require_rows();

  const MmFp4Pointers given = pointers();
  return {.m = m,
          .n = n,
          .k = k,
          .a = {.data = given.a,
                .scales = given.a_scales,
                .scale_bytes = a_descale ? elements_of(*a_descale) : 0,
                .row_bytes = a.strides[0] * (fp4 ? 1 : 2)},
          .b = {.data = given.b,
                .scales = given.b_scales,
                .scale_bytes = elements_of(b_descale),
                .row_bytes = b.strides[1]},
          .d = given.d,
          .alpha = given.alpha,
          .format = format,
          .activations = activations,
          .output_type = wide_type_of(out),
          .d_row_stride = out.strides[0]};
}

MmFp4Pointers MmFp4Tensors::pointers() const {
  return {a.data,   a_descale ? a_descale->data : nullptr, b.data, b_descale.data,
          out.data, alpha ? alpha->as<float>() : nullptr};
}

void MmFp4Tensors::require_like(const MmFp4Tensors& prepared) const {
  for (const auto which : {&MmFp4Tensors::a, &MmFp4Tensors::b, &MmFp4Tensors::b_descale, &MmFp4Tensors::out})
    (this->*which).require_like(prepared.*which);
  if (a_descale) a_descale->require_like(*prepared.a_descale);
}

void rethrow_for_fp4_tensors(const Error& error) {
  struct Owner {
    std::string_view field;
    std::string_view tensor;
    std::string_view property;  // empty for the tensor itself
  };
  constexpr auto kOwners = std::to_array<Owner>({{"m", "a", "m"},
                                                 {"n", "b", "n"},
                                                 {"k", "b", "k"},
                                                 {"a.row_bytes", "a", "stride in bytes"},
                                                 {"b.row_bytes", "b", "stride in bytes"},
                                                 {"a.scales", "a_descale", ""},
                                                 {"b.scales", "b_descale", ""},
                                                 {"a.scale_bytes", "a_descale", "length"},
                                                 {"b.scale_bytes", "b_descale", "length"},
                                                 {"a.scale_layout", "a_scale_layout", ""},
                                                 {"d", "out", ""},
                                                 {"d_row_stride", "out", "stride"},
                                                 {"workspace", "workspace", ""}});
  for (const auto& [field, tensor, property] : kOwners) {
    if (error.argument() != field) continue;
    std::string rule(std::string_view(error.what()).substr(field.size() + 3));
    for (const Owner& other : kOwners) {
      if (rule == fmt::format("must not overlap '{}'", other.field))
        rule = fmt::format("must not overlap '{}'", other.tensor);
    }
    if (property.empty()) refuse(tensor, "{}", rule);
    refuse(tensor, "does not suit: its {} {}", property, rule);
  }
  throw error;
}

}  // namespace ingot::python
