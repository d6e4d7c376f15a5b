#include "runtime/python/native/layouts.h"

#include "runtime/base/error.h"
#include "runtime/python/native/values.h"

namespace ingot::python {

std::pair<ScaleLayout, std::int64_t> word_layout_of(const Tensor& words) {
  const std::size_t row = words.dimensions - 2;
  const std::size_t word = row + 1;
  const auto fits = [&](std::size_t inner, std::size_t outer) {
    return (!words.steps(inner) || words.strides[inner] == 1) &&
           (!words.steps(outer) || words.strides[outer] >= words.shape[inner]);
  };
  if (fits(word, row)) return {ScaleLayout::k_major, words.strides[row]};
  if (fits(row, word)) return {ScaleLayout::mn_major, words.strides[word]};
  refuse(words.name, "must be row-major or column-major, but its shape is {} and its strides are {}",
         words.describe(words.shape), words.describe(words.strides));
}

ScaleLayout b_scale_layout(const Tensor& scales) {
  const std::int64_t per_group = scales.shape[1] * scales.shape[2];
  if (scales.has_strides(std::array{per_group, scales.shape[2], std::int64_t{1}}))
    return ScaleLayout::k_major;
  if (scales.has_strides(std::array{per_group, std::int64_t{1}, scales.shape[1]}))
    return ScaleLayout::mn_major;
  refuse(scales.name,
         "must be contiguous, as it is or with its last two dimensions swapped, but its strides are {}",
         scales.describe(scales.strides));
}

GroupLayout group_layout_of(nb::handle layout) {
  const std::string_view name = view_of("layout", layout);
  if (name == "contiguous") return GroupLayout::contiguous;
  if (name == "masked") return GroupLayout::masked;
  if (name == "indptr") return GroupLayout::indptr;
  refuse("layout", "must be \"contiguous\", \"masked\" or \"indptr\", not \"{}\"", name);
}

}  // namespace ingot::python
