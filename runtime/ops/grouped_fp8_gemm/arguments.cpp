#include "runtime/ops/grouped_fp8_gemm/arguments.h"

#include "kernels/grouped_fp8_gemm/params.h"
#include "runtime/base/error.h"

namespace ingot::ops::grouped_fp8_gemm {
namespace {

constexpr std::int64_t kTmaAlignment = 16;
// The copy engine takes strides below 2^40 bytes. The kernels keep row strides in 32 bits.
constexpr std::int64_t kMaxGroupStride = (std::int64_t{1} << 40) - kTmaAlignment;
constexpr std::int64_t kMaxRowStride = std::int64_t{1} << 31;

void check_layout(const char* name, ScaleLayout layout) {
  if (layout != ScaleLayout::k_major && layout != ScaleLayout::mn_major) {
    refuse(name, "must be k_major or mn_major, not {}", static_cast<int>(layout));
  }
}

void settle_stride(const char* name, std::int64_t& stride, std::int64_t dense, std::int64_t multiple,
                   std::int64_t max) {
  if (stride == 0) stride = dense;
  if (stride < dense) refuse(name, "must be 0 or at least the dense stride, {}, not {}", dense, stride);
  if (stride > max) refuse(name, "must be at most {}, not {}", max, stride);
  if (stride % multiple != 0) {
    refuse(name, "must be a multiple of {} elements (16 bytes), not {}", multiple, stride);
  }
}

}  // namespace

void check_pointers(const GroupedFp8GemmPointers& pointers, Nulls nulls) {
  check_pointer("a", pointers.a, kTmaAlignment, nulls);
  check_pointer("b", pointers.b, kTmaAlignment, nulls);
  check_pointer("d", pointers.d, kTmaAlignment, nulls);
  check_pointer("a_scales", pointers.a_scales, alignof(float), nulls);
  check_pointer("b_scales", pointers.b_scales, alignof(float), nulls);
  check_pointer("m_indices", pointers.m_indices, alignof(std::int32_t), nulls);
  check_pointer("status", pointers.status, alignof(std::uint32_t), Nulls::allowed);
}

GroupedFp8GemmArgs checked_layout(GroupedFp8GemmArgs args) {
  check_layout("a_scale_layout", args.a_scale_layout);
  check_layout("b_scale_layout", args.b_scale_layout);

  const auto k_blocks = kernels::ceil_div<std::int64_t>(args.k, kernels::grouped_fp8_gemm::kScaleBlock);
  settle_stride("a_scale_stride", args.a_scale_stride,
                args.a_scale_layout == ScaleLayout::k_major ? k_blocks : args.m, 1, kMaxRowStride);
  settle_stride("a_row_stride", args.a_row_stride, args.k, kTmaAlignment, kMaxRowStride);
  settle_stride("b_row_stride", args.b_row_stride, args.k, kTmaAlignment, kMaxRowStride);
  settle_stride("b_group_stride", args.b_group_stride, args.n * args.b_row_stride, kTmaAlignment,
                kMaxGroupStride);
  settle_stride("d_row_stride", args.d_row_stride, args.n, kTmaAlignment / 2, kMaxRowStride);
  return args;
}

}  // namespace ingot::ops::grouped_fp8_gemm
