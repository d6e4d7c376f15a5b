// Tensor maps for the copy engine (TMA).
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "kernels/common/types.h"
#include "runtime/driver/driver.h"

namespace ingot {

// Three dimensions, from the contiguous one outwards.
struct TensorView {
  const void* base = nullptr;
  CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT8;  // or one of 16 bits
  std::array<cuuint64_t, 3> sizes{};
  std::array<cuuint64_t, 2> stride_bytes{};  // of all but the first
  std::array<cuuint32_t, 3> box{};
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_128B;
  cuuint32_t rank = 3;  // or 2, if the last size is 1
};

// What lies outside the tensor reads as zero. L2 fetches 256 bytes at a
// time, since the next box along a row is wanted next. Needs a current context.
inline void encode_tensor_map(const Driver& driver, const TensorView& view, kernels::TensorMap& map) {
  // CUDA 13 aligns its own type more strictly than a kernel needs.
  CUtensorMap encoded;
  constexpr std::array<cuuint32_t, 3> kEveryElement = {1, 1, 1};
  driver.check(
      driver.cuTensorMapEncodeTiled(&encoded, view.type, view.rank, const_cast<void*>(view.base),
                                    view.sizes.data(), view.stride_bytes.data(), view.box.data(),
                                    kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, view.swizzle,
                                    CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "encoding a tensor map");
  map = std::bit_cast<kernels::TensorMap>(encoded);

  // Drivers up to CUDA 13.1 may set bit 85 for a strided tensor under 128 KiB, and Blackwell then reads past
  // its end. Hopper ignores the bit.
  const cuuint64_t element_bytes = view.type == CU_TENSOR_MAP_DATA_TYPE_UINT8 ? 1 : 2;
  const cuuint64_t extent = view.sizes[0] * element_bytes + (view.sizes[1] - 1) * view.stride_bytes[0] +
                            (view.sizes[2] - 1) * view.stride_bytes[1];
  if (driver.version < Version{13, 2} && extent < (128U << 10)) map.opaque[1] &= ~(kernels::u64{1} << 21);
}

}  // namespace ingot
