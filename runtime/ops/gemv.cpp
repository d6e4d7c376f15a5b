#include "runtime/ops/gemv.h"

#include <algorithm>

namespace ingot::ops::gemv {
namespace {

using namespace kernels::gemv;

// `row_bytes` are those in shared memory. An odd number of vectors keeps rows apart in the banks.
Input input_of(const Rows& rows, std::int64_t columns, u32 pieces, u32 step_pitch, u32 row_bytes) {
  return {.rows = static_cast<const u8*>(rows.first),
          .scales = static_cast<const u32*>(rows.scales),
          .stride_bytes = static_cast<u64>(rows.stride * (rows.scales != nullptr ? 1 : 2)),
          .columns = static_cast<u32>(columns),
          .count = static_cast<u32>(rows.count),
          .offset = 0,
          .pieces = pieces,
          .step_pitch = step_pitch,
          .pitch = row_bytes | 16};
}

}  // namespace

Product product_of(const SavedMatrix& matrix, bool fp8, const Rows& input) {
  const auto rows = static_cast<u32>(matrix.rows);
  const auto row_bytes = static_cast<u32>(matrix.columns * (fp8 ? 1 : 2));
  const u32 steps = ceil_div(row_bytes, 256U);
  const u32 step_pitch = fp8 ? 2 * (128 + 16) : 256;
  const std::int64_t scale_rows = matrix.scales_per_row ? rows : parts_of(rows, 128);
  const std::int64_t words = scale_words(matrix.scale_format, matrix.columns);
  const bool in_blocks = matrix.scaling == WeightScaling::block;
  WordStrides strides(matrix.scale_layout, matrix.scale_layout == ScaleLayout::k_major ? words : scale_rows);
  if (!in_blocks) {
    strides.row = matrix.scaling == WeightScaling::channel ? 1 : 0;
    strides.word = 0;
  }
  return {{.weights = static_cast<const u8*>(matrix.weights),
           .expert_bytes = u64{rows} * row_bytes,
           .expert_word_bytes = static_cast<u64>(scale_rows * words * 4),
           .fragments = ceil_div(rows, 16U),
           .steps = steps,
           .row_major = {.scales = static_cast<const u8*>(matrix.scales),
                         .scale_row_bytes = strides.row * 4,
                         .scale_word_bytes = strides.word * 4,
                         .scale_row_shift = in_blocks && !matrix.scales_per_row ? 7U : 0U,
                         .row_bytes = row_bytes,
                         .upper_step = matrix.has_gate ? 1U : 2U,
                         .lower_offset = matrix.has_gate ? rows / 2 : 1,
                         .ue8m0 = matrix.scale_format == ScaleFormat::ue8m0},
           .packed = {},
           .step_chunks = 0},
          input_of(input, matrix.columns, steps * (fp8 ? 16 : 8), step_pitch, steps * step_pitch)};
}

Product product_of(const kernels::gemm::PackedLayout& layout, const void* weights, std::int64_t expert_bytes,
                   std::int64_t columns, const Rows& input) {
  const u32 step_chunks = 32 / bits_of(layout.format);
  return {{.weights = static_cast<const u8*>(weights),
           .expert_bytes = static_cast<u64>(expert_bytes),
           .expert_word_bytes = static_cast<u64>(expert_bytes),
           .fragments = layout.panels * 2,
           .steps = ceil_div(layout.chunks, step_chunks),
           .row_major = {},
           .packed = layout,
           .step_chunks = step_chunks},
          input_of(input, columns, layout.chunks * 4, step_chunks * 128, layout.chunks * 128)};
}

Pool lay_out(std::span<Product> products, u32 offset, u32 tokens, u32 units) {
  u32 scale_sets = 0;
  const Product& first = products.front();
  for (auto& [matrix, input] : products) {
    input.offset = &input != &first.input && input.rows == first.input.rows
                       ? first.input.offset
                       : std::exchange(offset, offset + input.count * input.pitch);
    if (const auto& packed = matrix.packed; packed.panels != 0)
      scale_sets = std::max(
          scale_sets, (packed.chunk_bytes - code_bytes_of(packed.format)) / kernels::gemm::kScaleSetBytes);
  }
  return {.tokens = tokens,
          .partials = offset,
          .ring = ceil_div(offset + (units + kWarps) * tokens * kPartialBytes, 128U) * 128,
          .stages = 2,
          .stage_bytes = kStepBytes + kWordsBytes + scale_sets * kSetBytes};
}

void add_stages(Pool& pool, u32 steps, u32 bytes) {
  const u32 most = std::min(kMostStages, ceil_div(steps, kWarps));
  while (pool.stages < most && end_of(pool) + kWarps * pool.stage_bytes <= bytes) ++pool.stages;
}

}  // namespace ingot::ops::gemv
