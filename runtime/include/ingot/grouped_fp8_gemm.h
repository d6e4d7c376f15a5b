// Grouped FP8 GEMM: the matrix product of a mixture-of-experts layer.
#pragma once

#include <cstdint>
#include <optional>

#include "ingot/activation.h"
#include "ingot/prepared.h"
#include "ingot/runtime.h"
#include "ingot/scales.h"

namespace ingot {

// How GroupedFp8GemmArgs::m_indices gives each row its expert. All other rows are padding.
enum class GroupLayout {
  // [m]: each row's expert id, or -1. Runs are fastest if they start at multiples of `alignment`.
  contiguous = 0,
  // [groups]: expert g has the first m_indices[g] of the m / groups rows from g * m / groups.
  masked = 1,
  // [groups + 1]: expert g has the rows from m_indices[g], and before m_indices[g + 1].
  indptr = 2,
};

enum class Epilogue {
  none = 0,  // d is BF16 [m, n]
  // Of each expert's n rows of b, the first half is the gate and the second the up projection. d is E4M3
  // [m, n / 2]: up * silu(gate), quantised in groups of 128 with scales of the input's format in d_scales.
  swiglu = 1,
};

// Bits that the kernel ORs into GroupedFp8GemmArgs::status.
inline constexpr std::uint32_t kStatusLabelOutOfRange = 1;  // an expert id, a count or an offset
inline constexpr std::uint32_t kStatusLabelMisplaced = 2;   // a run starts off the alignment, or offsets fall

// For each row i with expert g, and q over the 128-wide blocks of K:
//   d[i, j] = sum_q a_scales[i, q] * b_scales[g, j / 128, q] * sum_{x in q} a[i, x] * b[g, j, x]
//
// Padding rows of `a` and `a_scales` may hold anything, and those of `d` and `d_scales` are left untouched.
// A row whose expert id, count or offsets name no single expert becomes NaN, which Runtime::check() reports.
struct GroupedFp8GemmArgs {
  //: empty if m == 0
  //: masked = layout is masked; rows = masked ? ceil(m / groups) : m
  //: swiglu = epilogue is swiglu; d_type = swiglu ? e4m3 : bf16; d_columns = swiglu ? n / 2 : n
  //: words = scale_words(scale_format, k); d_words = scale_words(scale_format, d_columns)
  //: b_scale_rows = b_scales_per_row ? n : ceil(n / 128)
  //: index_count = layout is contiguous ? m : masked ? groups : groups + 1

  std::int64_t m = 0;  // rows, padding included
  std::int64_t n = 0;  // a multiple of 8; of 256 for SwiGLU
  std::int64_t k = 0;  // a multiple of 16
  std::int64_t groups = 0;

  //: e4m3[groups if masked, rows, k]; aligned 16; stride a_row_stride
  const void* a = nullptr;
  //: scale_format[groups if masked, rows, words]; layout a_scale_layout
  //: strides a_scale_group_stride, a_scale_stride
  const void* a_scales = nullptr;
  //: e4m3[groups, n, k]; aligned 16; strides b_group_stride, b_row_stride
  const void* b = nullptr;
  //: scale_format[groups, b_scale_rows, words]; layout b_scale_layout
  const void* b_scales = nullptr;
  //: [index_count]
  const std::int32_t* m_indices = nullptr;
  //: d_type[groups if masked, rows, d_columns]; aligned 16; stride d_row_stride
  void* d = nullptr;

  std::int64_t alignment = 128;  // a multiple of 32
  // About how many rows are not padding. It only steers the route: a wrong hint costs speed at worst.
  std::optional<std::int64_t> valid_rows{};

  ScaleLayout a_scale_layout = ScaleLayout::k_major;
  ScaleLayout b_scale_layout = ScaleLayout::k_major;
  std::int64_t a_scale_stride = 0;
  std::int64_t a_row_stride = 0;
  std::int64_t b_row_stride = 0;
  std::int64_t b_group_stride = 0;
  std::int64_t d_row_stride = 0;

  std::uint32_t* status = nullptr;  //: [1]; optional  // the caller clears it

  ScaleFormat scale_format = ScaleFormat::fp32;
  // b_scales has words for each of the n rows, as DeepGEMM packs them. Where they differ within 128 rows,
  // those columns are either computed with them or NaN, depending on the program.
  bool b_scales_per_row = false;
  GroupLayout layout = GroupLayout::contiguous;
  Epilogue epilogue = Epilogue::none;
  //: scale_format[groups if masked, rows, d_words]; only if swiglu; layout d_scale_layout
  //: strides d_scale_group_stride, d_scale_stride
  void* d_scales = nullptr;
  ScaleLayout d_scale_layout = ScaleLayout::k_major;
  std::int64_t d_scale_stride = 0;
  std::int64_t a_scale_group_stride = 0;
  std::int64_t d_scale_group_stride = 0;

  // A row gets the same bits in a batch of any size, at any position. Programs that cannot promise it are
  // passed over, or refused if pinned.
  bool batch_invariant = false;

  // With Epilogue::swiglu, another activation that has a gate.
  ActivationArgs act{};
};

// Enqueues one kernel, or none if m is 0. Throws Error before launching anything.
INGOT_API void grouped_fp8_gemm(Runtime& runtime, const GroupedFp8GemmArgs& args, const Launch& launch = {});

// What a prepared call takes anew at a launch. A null pointer keeps the one that it was prepared with.
struct GroupedFp8GemmPointers {
  const void* a = nullptr;
  const void* a_scales = nullptr;
  const void* b = nullptr;
  const void* b_scales = nullptr;
  const std::int32_t* m_indices = nullptr;
  void* d = nullptr;
  std::uint32_t* status = nullptr;
  void* d_scales = nullptr;
};

using PreparedGroupedFp8Gemm = Prepared<GroupedFp8GemmPointers>;

// Checks and routes the call, and loads its program. Pointers may be left null until a launch.
[[nodiscard]] INGOT_API PreparedGroupedFp8Gemm prepare_grouped_fp8_gemm(Runtime& runtime,
                                                                        const GroupedFp8GemmArgs& args,
                                                                        const Launch& launch = {});

}  // namespace ingot
