#include "runtime/ops/grouped_fp8_gemm/arguments.h"

#include "runtime/ops/fp8_quantize/arguments.h"

namespace ingot::ops::grouped_fp8_gemm {
namespace {

using fp8_quantize::words_for;
using kernels::ceil_div;
using kernels::u32;
using namespace kernels::grouped_fp8_gemm;

static_assert(static_cast<int>(GroupLayout::masked) == static_cast<int>(Layout::kMasked) &&
              static_cast<int>(GroupLayout::indptr) == static_cast<int>(Layout::kIndptr));

constexpr std::int64_t kTmaAlignment = 16;
// The copy engine takes strides below 2^40 bytes. The kernels keep row strides in 32 bits.
constexpr std::int64_t kMaxGroupStride = (std::int64_t{1} << 40) - kTmaAlignment;
constexpr std::int64_t kMaxRowStride = std::int64_t{1} << 31;

struct RowScales {
  const char* stride_name;
  const char* group_stride_name;
  ScaleLayout layout;
  std::int64_t stride;
  std::int64_t group_stride;
  std::int64_t columns;
};

template <class Word>
Footprint lay_out_row_scales(const GroupedFp8GemmArgs& args, const RowScales& given,
                             ScaleArray<Word>& array) {
  const bool masked = args.layout == GroupLayout::masked;
  const bool k_major = given.layout == ScaleLayout::k_major;
  const std::int64_t rows = masked ? args.m / args.groups : args.m;
  const std::int64_t words = words_for(given.columns, args.scale_format);
  const std::int64_t stride =
      settled_stride(given.stride_name, given.stride, k_major ? words : rows, 1, kMaxRowStride);
  array.row_stride = k_major ? static_cast<u32>(stride) : 1;
  array.word_stride = k_major ? 1 : static_cast<u32>(stride);
  const Footprint group = scale_footprint(rows, words, array.row_stride, array.word_stride);
  if (!masked) {
    if (given.group_stride != 0) refuse(given.group_stride_name, "must be 0 but in the masked layout");
    return group;
  }
  const std::int64_t span = rows * array.row_stride;
  const std::int64_t dense = k_major ? span : words * stride;
  const std::int64_t group_stride =
      settled_stride(given.group_stride_name, given.group_stride != 0 ? given.group_stride : dense, span, 1,
                     kMaxGroupStride);
  // MN-major groups follow one another, or lie side by side in one array.
  const bool apart = k_major || words == 1 || args.groups == 1 ||
                     group_stride >= (words - 1) * stride + rows ||
                     stride >= (args.groups - 1) * group_stride + rows;
  if (!apart)
    refuse(given.group_stride_name, "must keep the groups from overlapping, which {} does not", group_stride);
  array.expert_stride = group_stride - span;
  return group.times(args.groups, group_stride * 4);
}

void lay_out_weight_scales(const GroupedFp8GemmArgs& args, Params& p) {
  const u32 rows = args.b_scales_per_row ? p.n : ceil_div(p.n, kScaleBlock);
  const u32 rows_per_block = args.b_scales_per_row ? kScaleBlock : 1;
  const bool k_major = args.b_scale_layout == ScaleLayout::k_major;
  if (std::int64_t{rows} * p.scale_words > kMaxRowStride)
    refuse("b_scales_per_row", "gives an expert more than 2^31 words");
  p.b_scales = {nullptr, std::int64_t{rows} * p.scale_words, rows_per_block * (k_major ? p.scale_words : 1),
                k_major ? 1 : rows};
  p.b_scale_row_step = args.b_scales_per_row ? p.b_scales.row_stride / kScaleBlock : 0;
}

// What the layout allows, if the array is aligned too.
ScaleRuns scale_runs(const GroupedFp8GemmArgs& args, const Params& p) {
  if (args.a_scale_layout == ScaleLayout::mn_major) {
    return p.a_scales.word_stride % 4 == 0 ? ScaleRuns::kAlongM : ScaleRuns::kNone;
  }
  const bool in_fours = p.packed == 0 && p.k_blocks % 4 == 0 && p.a_scales.row_stride % 4 == 0 &&
                        p.a_scales.expert_stride % 4 == 0;
  return in_fours ? ScaleRuns::kAlongK : ScaleRuns::kNone;
}

void lay_out_output(const GroupedFp8GemmArgs& args, Params& p, OperandLayout& layout) {
  const bool swiglu = args.epilogue == Epilogue::swiglu;
  const std::int64_t columns = swiglu ? args.n / 2 : args.n;
  const std::int64_t bytes = swiglu ? 1 : 2;
  const std::int64_t row_bytes = bytes * settled_stride("d_row_stride", args.d_row_stride, columns,
                                                        kTmaAlignment / bytes, kMaxRowStride);
  p.out_row_bytes = static_cast<kernels::u64>(row_bytes);
  layout.d = Footprint{columns * bytes}.times(args.m, row_bytes);
  if (!swiglu) return;
  layout.d_scales = lay_out_row_scales(args,
                                       {"d_scale_stride", "d_scale_group_stride", args.d_scale_layout,
                                        args.d_scale_stride, args.d_scale_group_stride, columns},
                                       p.out_scales);
}

}  // namespace

void check_enumerations(const GroupedFp8GemmArgs& args) {
  constexpr const char* kLayouts = "k_major or mn_major";
  check_enum("a_scale_layout", args.a_scale_layout, ScaleLayout::mn_major, kLayouts);
  check_enum("b_scale_layout", args.b_scale_layout, ScaleLayout::mn_major, kLayouts);
  check_enum("d_scale_layout", args.d_scale_layout, ScaleLayout::mn_major, kLayouts);
  check_enum("scale_format", args.scale_format, ScaleFormat::ue8m0, "fp32 or ue8m0");
  check_enum("layout", args.layout, GroupLayout::indptr, "contiguous, masked or indptr");
  check_enum("epilogue", args.epilogue, Epilogue::swiglu, "none or swiglu");
}

void check_pointers(const GroupedFp8GemmPointers& pointers, Epilogue epilogue, Nulls nulls) {
  check_pointer("a", pointers.a, kTmaAlignment, nulls);
  check_pointer("b", pointers.b, kTmaAlignment, nulls);
  check_pointer("d", pointers.d, kTmaAlignment, nulls);
  check_pointer("a_scales", pointers.a_scales, sizeof(u32), nulls);
  check_pointer("b_scales", pointers.b_scales, sizeof(u32), nulls);
  check_pointer("m_indices", pointers.m_indices, sizeof(u32), nulls);
  check_pointer("status", pointers.status, sizeof(u32), Nulls::allowed);
  if (epilogue == Epilogue::swiglu) {
    check_pointer("d_scales", pointers.d_scales, sizeof(u32), nulls);
  } else if (pointers.d_scales != nullptr) {
    refuse("d_scales", "must be null without the SwiGLU epilogue");
  }
}

void check_overlaps(const GroupedFp8GemmPointers& pointers, const OperandLayout& layout) {
  ingot::check_overlaps(
      {reads("a", pointers.a, layout.a), reads("a_scales", pointers.a_scales, layout.a_scales),
       reads("b", pointers.b, layout.b), reads("b_scales", pointers.b_scales, layout.b_scales),
       reads("m_indices", pointers.m_indices, layout.m_indices), writes("d", pointers.d, layout.d),
       writes("d_scales", pointers.d_scales, layout.d_scales), writes("status", pointers.status, {4})});
}

OperandLayout lay_out(const GroupedFp8GemmArgs& args, Params& p) {
  OperandLayout layout;
  const bool masked = args.layout == GroupLayout::masked;
  p.m = static_cast<u32>(args.m);
  p.n = static_cast<u32>(args.n);
  p.k_blocks = ceil_div(static_cast<u32>(args.k), kScaleBlock);
  p.groups = static_cast<u32>(args.groups);
  p.alignment = masked ? p.m / p.groups : static_cast<u32>(args.alignment);
  p.most_rows = masked ? p.alignment : p.m;
  p.layout = static_cast<Layout>(args.layout);
  p.label_count = args.layout == GroupLayout::contiguous ? p.m : masked ? p.groups : p.groups + 1;
  p.packed = args.scale_format == ScaleFormat::ue8m0 ? 1 : 0;
  p.scale_words = static_cast<u32>(words_for(args.k, args.scale_format));
  layout.a_scales = lay_out_row_scales(args,
                                       {"a_scale_stride", "a_scale_group_stride", args.a_scale_layout,
                                        args.a_scale_stride, args.a_scale_group_stride, args.k},
                                       p.a_scales);
  p.a_scale_runs = scale_runs(args, p);
  lay_out_weight_scales(args, p);
  lay_out_output(args, p, layout);

  layout.b_row = settled_stride("b_row_stride", args.b_row_stride, args.k, kTmaAlignment, kMaxRowStride);
  layout.a_row = settled_stride("a_row_stride", args.a_row_stride, args.k, kTmaAlignment, kMaxRowStride);
  layout.b_group = settled_stride("b_group_stride", args.b_group_stride, args.n * layout.b_row, kTmaAlignment,
                                  kMaxGroupStride);
  layout.a = Footprint{args.k}.times(args.m, layout.a_row);
  layout.b = Footprint{args.k}.times(args.n, layout.b_row).times(args.groups, layout.b_group);
  layout.b_scales = {args.groups * p.b_scales.expert_stride * 4};
  layout.m_indices = {std::int64_t{p.label_count} * 4};
  return layout;
}

}  // namespace ingot::ops::grouped_fp8_gemm
