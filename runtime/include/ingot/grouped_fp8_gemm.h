// Contiguous grouped FP8 GEMM: the matrix product of a mixture-of-experts layer.
#pragma once

#include <cstdint>
#include <optional>

#include "ingot/prepared.h"
#include "ingot/runtime.h"
#include "ingot/scales.h"

namespace ingot {

// Bits that the kernel ORs into GroupedFp8GemmArgs::status.
inline constexpr std::uint32_t kStatusLabelOutOfRange = 1;  // a label is neither -1 nor below `groups`
inline constexpr std::uint32_t kStatusLabelMisplaced = 2;   // a run starts off the alignment

// For each row i whose label g = m_indices[i] is not -1, with q over the 128-wide blocks of K:
//   d[i, j] = sum_q a_scales[i, q] * b_scales[g, j / 128, q] * sum_{x in q} a[i, x] * b[g, j, x]
//
// Each run of one expert's rows starts at a multiple of `alignment`; -1 pads the rest. Padding rows of
// `a` and `a_scales` may hold anything, and those of `d` are left untouched. A row whose label breaks
// this layout is either computed with its own expert or left untouched.
//
// Pointers are device pointers, and may be null if m is 0. Strides count elements; 0 means dense.
struct GroupedFp8GemmArgs {
  std::int64_t m = 0;  // rows, padding included
  std::int64_t n = 0;  // a multiple of 8
  std::int64_t k = 0;  // a multiple of 16
  std::int64_t groups = 0;

  const void* a = nullptr;  // E4M3 [m, k]; a, b, d and their strides are aligned to 16 bytes
  const float* a_scales = nullptr;
  const void* b = nullptr;  // E4M3 [groups, n, k]
  const float* b_scales = nullptr;
  const std::int32_t* m_indices = nullptr;  // [m]
  void* d = nullptr;                        // BF16 [m, n]

  std::int64_t alignment = 128;  // a multiple of 32
  // About how many rows are not padding. It only steers the route: a wrong hint costs speed at worst.
  std::optional<std::int64_t> valid_rows{};

  ScaleLayout a_scale_layout = ScaleLayout::k_major;
  ScaleLayout b_scale_layout = ScaleLayout::k_major;
  std::int64_t a_scale_stride = 0;  // of the index that is not contiguous
  std::int64_t a_row_stride = 0;
  std::int64_t b_row_stride = 0;
  std::int64_t b_group_stride = 0;
  std::int64_t d_row_stride = 0;

  // Optional. If given, every label is checked on the device. The caller clears the word.
  std::uint32_t* status = nullptr;
};

// Enqueues one kernel, or none if m is 0. Throws Error before launching anything.
INGOT_API void grouped_fp8_gemm(Runtime& runtime, const GroupedFp8GemmArgs& args, const Launch& launch = {});

// What a prepared call takes anew at a launch. A null pointer keeps the one that it was prepared with.
struct GroupedFp8GemmPointers {
  const void* a = nullptr;
  const float* a_scales = nullptr;
  const void* b = nullptr;
  const float* b_scales = nullptr;
  const std::int32_t* m_indices = nullptr;
  void* d = nullptr;
  std::uint32_t* status = nullptr;
};

using PreparedGroupedFp8Gemm = Prepared<GroupedFp8GemmPointers>;

// Checks and routes the call, and loads its program. Pointers may be left null until a launch.
[[nodiscard]] INGOT_API PreparedGroupedFp8Gemm prepare_grouped_fp8_gemm(Runtime& runtime,
                                                                        const GroupedFp8GemmArgs& args,
                                                                        const Launch& launch = {});

}  // namespace ingot
