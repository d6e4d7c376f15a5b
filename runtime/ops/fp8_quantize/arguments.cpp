#include "runtime/ops/fp8_quantize/arguments.h"

#include <cmath>

namespace ingot::ops::fp8_quantize {
namespace {

using kernels::ceil_div;
using kernels::u32;
using kernels::u64;
using kernels::fp8_quantize::Input;

constexpr std::int64_t kBlock = kernels::fp8_quantize::kScaleBlock;
constexpr std::int64_t kCodesPerWord = kernels::fp8_quantize::kCodesPerWord;
constexpr std::int64_t kVectorBytes = 16;
constexpr std::int64_t kWordBytes = 4;
constexpr std::int64_t kLongestSide = std::int64_t{1} << 20;
// The kernels keep all strides but those of groups in 32 bits.
constexpr std::int64_t kLongestStride = std::int64_t{1} << 31;
constexpr std::int64_t kLongestGroupStride = std::int64_t{1} << 40;
// Keeps the remainders of the kernels' division clear of the subnormals.
constexpr float kLowestFloor = 1e-20F;

static_assert(kStatusScaleNotPowerOfTwo == kernels::fp8_quantize::kScaleNotPowerOfTwo);
static_assert(static_cast<Input>(InputType::bf16) == Input::kBf16 &&
              static_cast<Input>(InputType::fp16) == Input::kFp16 &&
              static_cast<Input>(InputType::fp32) == Input::kFp32 &&
              static_cast<Input>(InputType::e4m3) == Input::kE4M3);

void check_floor(float floor) {
  if (!std::isfinite(floor) || floor < kLowestFloor) {
    refuse("amax_floor", "must be finite and at least {}, not {}", kLowestFloor, floor);
  }
}

std::int64_t element_bytes(InputType type) {
  return type == InputType::fp32 ? 4 : type == InputType::e4m3 ? 1 : 2;
}

u32 vector_stride(const char* name, std::int64_t given, std::int64_t dense, std::int64_t bytes) {
  return static_cast<u32>(settled_stride(name, given, dense, kVectorBytes / bytes, kLongestStride));
}

// Of an array that is only read, whose indices may nest in any order.
std::int64_t free_stride(const char* name, std::int64_t stride, std::int64_t dense, std::int64_t max) {
  check_range(name, stride, 0, max);
  return stride == 0 ? dense : stride;
}

struct WordStrides {
  u32 row;
  u32 word;
  std::int64_t dense_group;
};

WordStrides word_strides(const char* name, ScaleLayout layout, std::int64_t given, std::int64_t rows,
                         std::int64_t words) {
  const bool k_major = layout == ScaleLayout::k_major;
  const auto stride =
      static_cast<u32>(settled_stride(name, given, k_major ? words : rows, 1, kLongestStride));
  return k_major ? WordStrides{stride, 1, rows * stride} : WordStrides{1, stride, words * stride};
}

}  // namespace

std::int64_t words_for(std::int64_t columns, ScaleFormat format) {
  check_enum("scale_format", format, ScaleFormat::ue8m0, "fp32 or ue8m0");
  return ceil_div(columns, format == ScaleFormat::ue8m0 ? kCodesPerWord * kBlock : kBlock);
}

void check_options(const QuantizeFp8Args& args) {
  check_enum("input_type", args.input_type, InputType::fp32, "bf16, fp16 or fp32");
  check_enum("scale_format", args.scale_format, ScaleFormat::ue8m0, "fp32 or ue8m0");
  check_enum("scale_layout", args.scale_layout, ScaleLayout::mn_major, "k_major or mn_major");
  check_floor(args.amax_floor);
  if (args.swiglu && args.input_type != InputType::bf16) refuse("swiglu", "takes only BF16 input");
}

void check_options(const QuantizeFp8BlocksArgs& args) {
  check_range("n", args.n, 0, kLongestSide);
  check_enum("input_type", args.input_type, InputType::e4m3, "bf16, fp16, fp32 or e4m3");
  check_floor(args.amax_floor);
  if (args.input_type != InputType::e4m3 && args.x_scales != nullptr) {
    refuse("x_scales", "is only for E4M3 input");
  }
}

void check_options(const PackUe8m0Args& args) {
  check_range("rows", args.rows, 0, INT32_MAX);
  check_range("k_blocks", args.k_blocks, 1, kLongestSide / kBlock);
  check_enum("packed_layout", args.packed_layout, ScaleLayout::mn_major, "k_major or mn_major");
  if (args.rows_per_scale != 1 && args.rows_per_scale != kBlock) {
    refuse("rows_per_scale", "must be 1 or {}, not {}", kBlock, args.rows_per_scale);
  }
}

void bind_pointers(const QuantizeFp8Pointers& pointers, Footprint x, TokenParams& params, Nulls nulls) {
  if (pointers.x != nullptr) params.x = pointers.x;
  if (pointers.q != nullptr) params.q = static_cast<kernels::u8*>(pointers.q);
  if (pointers.scales != nullptr) params.scales = static_cast<u32*>(pointers.scales);
  if (pointers.m_indices != nullptr) params.labels = pointers.m_indices;
  check_pointer("x", params.x, kVectorBytes, nulls);
  check_pointer("q", params.q, kVectorBytes, nulls);
  check_pointer("scales", params.scales, kWordBytes, nulls);
  check_pointer("m_indices", params.labels, kWordBytes, Nulls::allowed);
  const std::int64_t words = words_for(params.k, params.packed ? ScaleFormat::ue8m0 : ScaleFormat::fp32);
  check_overlaps(
      {reads("x", params.x, x), reads("m_indices", params.labels, {params.m * kWordBytes}),
       writes("q", params.q, Footprint{params.k}.times(params.m, params.q_row_stride)),
       writes("scales", params.scales,
              scale_footprint(params.m, words, params.scale_row_stride, params.scale_word_stride))});
}

TokenParams checked_params(const QuantizeFp8Args& args, Footprint& x, Nulls nulls) {
  TokenParams p{};
  p.packed = args.scale_format == ScaleFormat::ue8m0;
  p.power_of_two = args.power_of_two || p.packed;
  p.floor = args.amax_floor;
  p.m = static_cast<u32>(args.m);
  p.k = static_cast<u32>(args.k);
  const std::int64_t columns = args.swiglu ? 2 * args.k : args.k;
  const std::int64_t bytes = element_bytes(args.input_type);
  p.x_row_stride = vector_stride("x_row_stride", args.x_row_stride, columns, bytes);
  x = Footprint{columns * bytes}.times(args.m, p.x_row_stride * bytes);
  p.q_row_stride = vector_stride("q_row_stride", args.q_row_stride, args.k, 1);
  const WordStrides strides = word_strides("scale_stride", args.scale_layout, args.scale_stride, args.m,
                                           words_for(args.k, args.scale_format));
  p.scale_row_stride = strides.row;
  p.scale_word_stride = strides.word;
  bind_pointers({args.x, args.q, args.scales, args.m_indices}, x, p, nulls);
  return p;
}

BlockParams checked_params(const QuantizeFp8BlocksArgs& args) {
  const bool requantizes = args.input_type == InputType::e4m3;
  check_pointer("x", args.x, kVectorBytes, Nulls::refused);
  check_pointer("q", args.q, kVectorBytes, Nulls::refused);
  check_pointer("scales", args.scales, kWordBytes, Nulls::refused);
  check_pointer("x_scales", args.x_scales, kWordBytes, requantizes ? Nulls::refused : Nulls::allowed);
  const std::int64_t elements = args.groups * args.n * args.k;
  const Footprint scales{args.groups * ceil_div(args.n, kBlock) * ceil_div(args.k, kBlock) * kWordBytes};
  check_overlaps({reads("x", args.x, {elements * element_bytes(args.input_type)}),
                  reads("x_scales", args.x_scales, scales),
                  writes("q", args.q, {elements}, {requantizes ? "x" : ""}),
                  writes("scales", args.scales, scales, {"x_scales"})});
  return {.x = args.x,
          .x_scales = args.x_scales,
          .q = static_cast<kernels::u8*>(args.q),
          .scales = args.scales,
          .groups = static_cast<u32>(args.groups),
          .n = static_cast<u32>(args.n),
          .k = static_cast<u32>(args.k),
          .input = static_cast<Input>(args.input_type),
          .floor = args.amax_floor,
          .power_of_two = args.power_of_two};
}

PackParams checked_params(const PackUe8m0Args& args) {
  check_pointer("scales", args.scales, kWordBytes, Nulls::refused);
  check_pointer("packed", args.packed, kWordBytes, Nulls::refused);
  check_pointer("status", args.status, kWordBytes, Nulls::allowed);
  const std::int64_t scale_rows = ceil_div<std::int64_t>(args.rows, args.rows_per_scale);
  const std::int64_t words = ceil_div(args.k_blocks, kCodesPerWord);
  const WordStrides strides =
      word_strides("packed_stride", args.packed_layout, args.packed_stride, args.rows, words);
  const PackParams p{
      .scales = reinterpret_cast<const u32*>(args.scales),
      .packed = static_cast<u32*>(args.packed),
      .status = args.status,
      .scale_group_stride = static_cast<u64>(free_stride("scale_group_stride", args.scale_group_stride,
                                                         scale_rows * args.k_blocks, kLongestGroupStride)),
      .packed_group_stride = static_cast<u64>(settled_stride("packed_group_stride", args.packed_group_stride,
                                                             strides.dense_group, 1, kLongestGroupStride)),
      .scale_row_stride = static_cast<u32>(
          free_stride("scale_row_stride", args.scale_row_stride, args.k_blocks, kLongestStride)),
      .scale_block_stride =
          static_cast<u32>(free_stride("scale_block_stride", args.scale_block_stride, 1, kLongestStride)),
      .packed_row_stride = strides.row,
      .packed_word_stride = strides.word,
      .groups = static_cast<u32>(args.groups),
      .rows = static_cast<u32>(args.rows),
      .k_blocks = static_cast<u32>(args.k_blocks),
      .rows_per_scale = static_cast<u32>(args.rows_per_scale)};
  const auto stacked = [&](Footprint group, u64 stride) {
    return group.times(args.groups, static_cast<std::int64_t>(stride) * kWordBytes);
  };
  check_overlaps(
      {reads("scales", p.scales,
             stacked(scale_footprint(scale_rows, args.k_blocks, p.scale_row_stride, p.scale_block_stride),
                     p.scale_group_stride)),
       writes("packed", p.packed,
              stacked(scale_footprint(args.rows, words, strides.row, strides.word), p.packed_group_stride)),
       writes("status", p.status, {kWordBytes})});
  return p;
}

}  // namespace ingot::ops::fp8_quantize
