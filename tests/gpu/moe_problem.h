// A batch for a mixture-of-experts layer, and what each step should make of it, worked out on the host.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ingot/moe.h"

namespace ingot::test::moe {

enum class Load {
  even,
  one_expert,  // every slot of every token
  spread,      // as many experts as can be, which wastes the most rows
  stray,       // some slots are served elsewhere, and some name no expert at all
};

struct Batch {
  Batch(std::size_t of_tokens, std::size_t of_hidden, std::size_t of_experts, std::size_t of_top_k,
        Load load = Load::even, unsigned seed = 1);

  // Leaves values whose quantising, and whose products with Matrices, are exact even in a tensor core's short
  // sums. Otherwise a last bit that differs can tip an activation's rounding to E4M3.
  void coarsen();

  [[nodiscard]] bool is_served(std::size_t slot) const;
  [[nodiscard]] bool names_no_expert(std::size_t slot) const { return ids[slot] != -1 && !is_served(slot); }
  // Each slot's row, -1 or -2. `starts` gets each expert's first row, and then the end.
  std::vector<std::int32_t> rows(std::size_t alignment, std::vector<std::int32_t>& starts) const;
  [[nodiscard]] std::vector<std::uint8_t> ids_as(ExpertIdType type) const;

  std::size_t tokens;
  std::size_t hidden;
  std::size_t experts;
  std::size_t top_k;
  std::vector<float> x;  // that BF16 holds
  std::vector<std::int64_t> ids;
  std::vector<float> weights;  // NaN where a slot is served elsewhere
};

// [experts, rows, columns], with a power-of-two scale for each 128 x 128.
struct Matrices {
  Matrices(std::size_t experts, std::size_t of_rows, std::size_t of_columns, unsigned seed);

  [[nodiscard]] std::vector<std::uint32_t> scale_words(ScaleFormat format) const;
  // Rounded to BF16.
  [[nodiscard]] std::vector<float> times(std::size_t expert, std::span<const float> vector) const;

  std::size_t rows;
  std::size_t columns;
  std::vector<float> values;  // small whole numbers
  std::vector<float> scales;
};

// Of each 128 of a row's values.
std::vector<float> scales_of(std::span<const float> row, ScaleFormat format);

// The greatest distance of a token's row of BF16 `out` from the layer's definition, over that row's length.
// A token with an id that names no expert must be NaN throughout.
double worst_token_error(const Batch& batch, const Matrices& gate_up, const Matrices& down,
                         ScaleFormat format, std::span<const std::uint16_t> out);

}  // namespace ingot::test::moe
