#include "runtime/python/native/gemm_tensors.h"

#include "runtime/base/error.h"
#include "runtime/python/native/layouts.h"

namespace ingot::python {
namespace {

// A tensor with a row for each token: [m, columns], or in the masked layout [groups, rows, columns].
class TokenRows {
 public:
  TokenRows(const Tensor& tensor, Dtype dtype, bool masked) : tensor_(tensor), rows_(masked ? 1 : 0) {
    tensor.require(dtype, rows_ + 2);
  }

  [[nodiscard]] std::int64_t rows() const { return tensor_.shape[rows_]; }
  [[nodiscard]] std::int64_t columns() const { return tensor_.shape[rows_ + 1]; }

  void require_shape(std::int64_t groups, std::int64_t rows, std::int64_t columns,
                     std::string_view meaning) const {
    if (tensor_.shape[rows_] == rows && tensor_.shape[rows_ + 1] == columns &&
        (rows_ == 0 || tensor_.shape[0] == groups))
      return;
    if (rows_ == 0) tensor_.require_shape({rows, columns}, fmt::format("[m, {}]", meaning));
    tensor_.require_shape({groups, rows, columns}, fmt::format("[groups, rows, {}]", meaning));
  }

  // Of values, whose groups must follow one another.
  [[nodiscard]] std::int64_t row_stride() const {
    tensor_.require_rows();
    const auto& strides = tensor_.strides;
    if (rows_ == 0 || !tensor_.steps(1)) return strides[0];
    if (tensor_.steps(0) && strides[0] != rows() * strides[1]) {
      refuse(tensor_.name, "must have no gap between its groups, but its strides are {}",
             tensor_.describe(strides));
    }
    return strides[1];
  }

  void lay_out_scales(ScaleLayout& layout, std::int64_t& stride, std::int64_t& group_stride) const {
    const std::int64_t row_stride = tensor_.strides[rows_];
    const std::int64_t word_stride = tensor_.strides[rows_ + 1];
    const bool one_row = !tensor_.steps(rows_);
    const bool one_word = !tensor_.steps(rows_ + 1);
    const bool mn_major = (one_row || row_stride == 1) && (one_word || word_stride >= rows());
    const bool k_major = (one_word || word_stride == 1) && (one_row || row_stride >= columns());
    group_stride = rows_ == 0 ? 0 : tensor_.strides[0];
    if ((!mn_major && !k_major) || (rows_ != 0 && group_stride == 0 && tensor_.steps(0))) {
      refuse(tensor_.name, "must be row-major or column-major, but its shape is {} and its strides are {}",
             tensor_.describe(tensor_.shape), tensor_.describe(tensor_.strides));
    }
    layout = mn_major ? ScaleLayout::mn_major : ScaleLayout::k_major;
    stride = mn_major ? word_stride : row_stride;
  }

 private:
  const Tensor& tensor_;
  std::size_t rows_;  // the dimension
};

}  // namespace

GemmTensors::GemmTensors(Operands& operands, const GemmObjects& objects)
    : a(operands.read("a", objects.a)),
      b(operands.read("b", objects.b)),
      a_scale(operands.read("a_scale", objects.a_scale)),
      b_scale(operands.read("b_scale", objects.b_scale)),
      m_indices(operands.read("m_indices", objects.m_indices)),
      out(operands.read("out", objects.out)) {
  if (!objects.out_scale.is_none()) out_scale = operands.read("out_scale", objects.out_scale);
  if (objects.status.is_none()) return;
  const Tensor word = operands.read("status", objects.status);
  word.require(kInt32, 1);
  word.require_shape({1}, "of one word");
  status = word.as<std::uint32_t>();
}

GroupedFp8GemmArgs GemmTensors::arguments(GroupLayout layout) const {
  const bool masked = layout == GroupLayout::masked;
  const bool packed = a_scale.dtype == kInt32;
  const Dtype scale_type = packed ? kInt32 : kFloat32;
  const std::int64_t per_word = packed ? 512 : 128;
  const TokenRows tokens(a, kE4M3, masked);
  const TokenRows token_scales(a_scale, scale_type, masked);
  const TokenRows results(out, out_scale ? kE4M3 : kBFloat16, masked);
  b.require(kE4M3, 3);
  b_scale.require(scale_type, 3);
  m_indices.require(kInt32, 1);

  const std::int64_t groups = b.shape[0];
  const std::int64_t rows = tokens.rows();
  const std::int64_t n = b.shape[1];
  const std::int64_t k = tokens.columns();
  const std::int64_t words = parts_of(k, per_word);
  const bool per_row = packed && b_scale.shape[1] == n;
  b.require_shape({groups, n, k}, "[groups, n, k]");
  tokens.require_shape(groups, rows, k, "k");
  token_scales.require_shape(groups, rows, words, packed ? "ceil(k / 512)" : "ceil(k / 128)");
  b_scale.require_shape(
      {groups, per_row ? n : parts_of(n, 128), words},
      packed ? "[groups, n or ceil(n / 128), ceil(k / 512)]" : "[groups, ceil(n / 128), ceil(k / 128)]");
  if (layout == GroupLayout::contiguous) m_indices.require_shape({rows}, "[m]");
  if (layout == GroupLayout::masked) m_indices.require_shape({groups}, "[groups]");
  if (layout == GroupLayout::indptr) m_indices.require_shape({groups + 1}, "[groups + 1]");
  results.require_shape(groups, rows, out_scale ? n / 2 : n, out_scale ? "n / 2" : "n");
  b.require_rows();
  m_indices.require_contiguous();

  GroupedFp8GemmArgs args{.m = masked ? groups * rows : rows,
                          .n = n,
                          .k = k,
                          .groups = groups,
                          .a = a.data,
                          .a_scales = a_scale.data,
                          .b = b.data,
                          .b_scales = b_scale.data,
                          .m_indices = m_indices.as<std::int32_t>(),
                          .d = out.data,
                          .b_scale_layout = b_scale_layout(b_scale),
                          .a_row_stride = tokens.row_stride(),
                          .b_row_stride = b.strides[1],
                          .b_group_stride = b.strides[0],
                          .d_row_stride = results.row_stride(),
                          .status = status,
                          .scale_format = packed ? ScaleFormat::ue8m0 : ScaleFormat::fp32,
                          .b_scales_per_row = per_row,
                          .layout = layout};
  token_scales.lay_out_scales(args.a_scale_layout, args.a_scale_stride, args.a_scale_group_stride);
  if (out_scale) {
    const TokenRows result_scales(*out_scale, scale_type, masked);
    result_scales.require_shape(groups, rows, parts_of(n / 2, per_word),
                                packed ? "ceil(n / 1024)" : "n / 256");
    result_scales.lay_out_scales(args.d_scale_layout, args.d_scale_stride, args.d_scale_group_stride);
    args.epilogue = Epilogue::swiglu;
    args.d_scales = out_scale->data;
  }
  return args;
}

GroupedFp8GemmPointers GemmTensors::pointers() const {
  return {a.data,
          a_scale.data,
          b.data,
          b_scale.data,
          m_indices.as<std::int32_t>(),
          out.data,
          status,
          out_scale ? out_scale->data : nullptr};
}

void GemmTensors::require_like(const GemmTensors& prepared) const {
  for (const auto which : {&GemmTensors::a, &GemmTensors::b, &GemmTensors::a_scale, &GemmTensors::b_scale,
                           &GemmTensors::m_indices, &GemmTensors::out}) {
    (this->*which).require_like(prepared.*which);
  }
  if (!prepared.out_scale) return;
  if (!out_scale) refuse("out_scale", "must be a tensor, not None");
  out_scale->require_like(*prepared.out_scale);
}

void rethrow_for_tensors(const Error& error) {
  // By how the field's name starts; the first that fits.
  constexpr auto kOwners =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"a_scale", "a_scale"},
                                                                    {"b_scale", "b_scale"},
                                                                    {"d_scale", "out_scale"},
                                                                    {"a_", "a"},
                                                                    {"b_", "b"},
                                                                    {"d_", "out"}});
  const std::string_view field = error.argument();
  if (field.empty()) throw error;
  const std::string_view rule = std::string_view(error.what()).substr(field.size() + 3);
  if (field == "d") refuse("out", "{}", rule);
  if (field == "m" || field == "k") refuse("a", "does not suit: its {} {}", field, rule);
  if (field == "n" || field == "groups") refuse("b", "does not suit: its {} {}", field, rule);
  for (const auto& [start, tensor] : kOwners) {
    if (!field.starts_with(start)) continue;
    if (field.ends_with("scales")) refuse(tensor, "{}", rule);
    refuse(tensor, "does not suit: its {} {}", field.substr(2), rule);
  }
  throw error;
}

}  // namespace ingot::python
