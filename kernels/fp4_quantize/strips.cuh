// Deals the cells of an array to the grid's threads. A thread stays in one column and steps down the rows, so
// most of each address is worked out once.
#pragma once

#include "kernels/common/warp.cuh"
#include "kernels/fp8_quantize/walk.cuh"

namespace ingot::kernels::fp4_quantize {

struct Strip {
  u32 width;
  u32 step = max(fp8_quantize::grid_threads() / width, 1U);
  u32 column = fp8_quantize::grid_thread() % width;
  // Threads that are left over start past any last row.
  u32 row = fp8_quantize::grid_thread() < step * width ? fp8_quantize::grid_thread() / width : kNoRow;

  // Only a row that is wider than the grid has more strips. The whole warp calls this.
  __forceinline__ bool next() {
    if (width <= fp8_quantize::grid_threads()) return false;
    column += fp8_quantize::grid_threads();
    row = column < width ? 0 : kNoRow;
    return ballot(column < width) != 0;
  }

  static constexpr u32 kNoRow = 1U << 31;
};

}  // namespace ingot::kernels::fp4_quantize
