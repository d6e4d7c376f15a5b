// Quantises rows in groups of 128 columns. INPUT is an Input; with SWIGLU, a row is its gate and then its up.
// A lane has one slice at a time, so that few registers let many warps keep the loads in flight.
#include "kernels/fp8_quantize/slice.cuh"
#include "kernels/fp8_quantize/walk.cuh"

namespace ingot::kernels::fp8_quantize {

constexpr auto kInput = static_cast<Input>(INPUT);

// Rows with expert ids are dealt to the blocks in strips: short to balance them, but long enough to share a
// load.
constexpr u32 kStripRows = 4;
constexpr u32 kLabelsPerThread = 2;
constexpr u32 kRowsPerRound = INGOT_THREADS * kLabelsPerThread;

struct LiveRows {
  u32 count;
  u32 rows[kRowsPerRound];
};

template <Input kOf>
__forceinline__ Slice<kOf> load_slice(const TokenParams& p, u64 element) {
  Slice<kOf> slice;
  slice.load(p.x, element);
  if constexpr (SWIGLU != 0) {
    Slice<kOf> up;
    up.load(p.x, element + p.k);
    slice = {{swiglu_eight(slice.vectors[0], up.vectors[0]), swiglu_eight(slice.vectors[1], up.vectors[1])}};
  }
  return slice;
}

// Of rows row_at(0) to row_at(count - 1). The whole warp calls this.
template <class RowAt>
__forceinline__ void quantize_rows(const TokenParams& p, Walk<1> walk, u32 count, RowAt row_at) {
#pragma unroll 1
  for (; ballot(walk.at[1] < count) != 0; walk.advance()) {
    const u32 column = walk.at[0] * kSlice;
    const bool inside = walk.at[1] < count && column < p.k;
    const u32 row = inside ? row_at(walk.at[1]) : 0;
    const Slice<kInput> slice =
        inside ? load_slice<kInput>(p, u64{row} * p.x_row_stride + column) : Slice<kInput>{};
    const GroupScale scale(largest_of_lanes<kTeamLanes>(slice.largest()), p.power_of_two, p.floor);
    if (!inside) continue;
    slice.widen().quantize_to(p.q + u64{row} * p.q_row_stride + column, scale);
    if (column % kScaleBlock != 0) continue;
    scale.store(p.scales + u64{row} * p.scale_row_stride, p.scale_word_stride, column / kScaleBlock,
                ceil_div(p.k, kScaleBlock), p.packed);
  }
}

// A block reads a round of expert ids in one trip to memory, and lists the live rows for all of its teams.
__forceinline__ void quantize_live_rows(const TokenParams& p, u32 lanes_of_row) {
  // Runs start at multiples of 32 rows, so an even number of blocks would leave their starts to a few.
  const u32 blocks = (gridDim.x - 1) | 1;
  if (blockIdx.x >= blocks) return;
  LiveRows& live = shared_memory<LiveRows>();

  for (u32 start = blockIdx.x * kStripRows; start < p.m; start += blocks * kRowsPerRound) {
    u32 rows[kLabelsPerThread];
    i32 labels[kLabelsPerThread];
#pragma unroll
    for (u32 i = 0; i < kLabelsPerThread; ++i) {
      const u32 place = i * INGOT_THREADS + threadIdx.x;
      rows[i] = start + place / kStripRows * blocks * kStripRows + place % kStripRows;
      labels[i] = rows[i] < p.m ? p.labels[rows[i]] : -1;
    }
    if (threadIdx.x == 0) live.count = 0;
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < kLabelsPerThread; ++i) {
      if (labels[i] != -1) live.rows[atomicAdd(&live.count, 1U)] = rows[i];
    }
    __syncthreads();
    quantize_rows(p, Walk<1>({lanes_of_row}, threadIdx.x, INGOT_THREADS), live.count,
                  [&](u32 index) { return live.rows[index]; });
    __syncthreads();
  }
}

INGOT_KERNEL(const __grid_constant__ TokenParams p, const LaunchState launch) {
  const u32 lanes_of_row = ceil_div(p.k, kScaleBlock) * kTeamLanes;
  const Walk<1> walk({lanes_of_row});
  join_stream_order(launch);
  if (p.labels == nullptr) {
    quantize_rows(p, walk, p.m, [](u32 index) { return index; });
  } else {
    quantize_live_rows(p, lanes_of_row);
  }
}

}  // namespace ingot::kernels::fp8_quantize
