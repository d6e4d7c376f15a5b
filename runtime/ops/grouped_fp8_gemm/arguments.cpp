#include "runtime/ops/grouped_fp8_gemm/arguments.h"

#include "kernels/grouped_fp8_gemm/params.h"
#include "runtime/base/error.h"

namespace ingot::ops::grouped_fp8_gemm {
namespace {

constexpr std::int64_t kTmaAlignment = 16;
// The copy engine takes strides below 2^40 bytes. The kernels keep row strides in 32 bits.
constexpr std::int64_t kMaxGroupStride = (std::int64_t{1} << 40) - kTmaAlignment;
constexpr std::int64_t kMaxRowStride = std::int64_t{1} << 31;

void check_pointer(const char* name, const void* pointer, std::uintptr_t alignment) {
  if (pointer == nullptr) refuse(name, "must not be null");
  if (reinterpret_cast<std::uintptr_t>(pointer) % alignment != 0) {
    refuse(name, "must be aligned to {} bytes, but it is {}", alignment, pointer);
  }
}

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

GroupedFp8GemmArgs checked_operands(GroupedFp8GemmArgs args) {
  check_pointer("a", args.a, kTmaAlignment);
  check_pointer("b", args.b, kTmaAlignment);
  check_pointer("d", args.d, kTmaAlignment);
  check_pointer("a_scales", args.a_scales, alignof(float));
  check_pointer("b_scales", args.b_scales, alignof(float));
  check_pointer("m_indices", args.m_indices, alignof(std::int32_t));
  if (args.status != nullptr) check_pointer("status", args.status, alignof(std::uint32_t));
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
