// Quantises rows in groups of 128 columns. INPUT is an Input; with SWIGLU, a row is its gate and then its up.
#include "kernels/common/entry.cuh"
#include "kernels/fp8_quantize/slice.cuh"

namespace ingot::kernels::fp8_quantize {

constexpr u32 kTeams = INGOT_THREADS / kTeamLanes;

// Rows with expert ids are dealt to the blocks in strips: short to balance them, but long enough to share a
// load.
constexpr u32 kStripRows = 4;
constexpr u32 kLabelsPerThread = 2;
constexpr u32 kRowsPerRound = INGOT_THREADS * kLabelsPerThread;

struct LiveRows {
  u32 count;
  u32 rows[kRowsPerRound];
};

// A lane's share of a group, from its load to its store.
struct TokenSlice {
  Slice<static_cast<Input>(INPUT)> first;
  Slice<Input::kBf16> up;
  u32 row;
  u32 column;  // k or more if the lane has nothing

  __forceinline__ TokenSlice(const TokenParams& p, u32 of_row, u32 of_column)
      : row(of_row), column(of_column) {
    if (column >= p.k) return;
    const u64 element = u64{row} * p.x_row_stride + column;
    first.load(p.x, element);
    if constexpr (SWIGLU != 0) up.load(p.x, element + p.k);
  }

  __forceinline__ Values widen() const {
    if constexpr (SWIGLU != 0) {
      return Slice<Input::kBf16>{
          {swiglu_eight(first.vectors[0], up.vectors[0]), swiglu_eight(first.vectors[1], up.vectors[1])}}
          .widen();
    }
    return first.widen();
  }

  // The whole warp calls this.
  __forceinline__ void store(const TokenParams& p) const {
    const Values values = widen();
    const float largest = largest_of_lanes<kTeamLanes>(values.largest());
    if (column >= p.k) return;
    const GroupScale scale(largest, p.power_of_two, p.floor);
    values.quantize_to(p.q + u64{row} * p.q_row_stride + column, scale);
    if (column % kScaleBlock != 0) return;
    scale.store(p.scales + u64{row} * p.scale_row_stride, p.scale_word_stride, column / kScaleBlock,
                ceil_div(p.k, kScaleBlock), p.packed);
  }
};

// The groups of rows row_at(0) to row_at(count - 1), in order, go to `teams` teams in turn.
template <class RowAt>
__forceinline__ void quantize_rows(const TokenParams& p, u32 count, u32 team, u32 teams, RowAt row_at) {
  const u32 k_blocks = ceil_div(p.k, kScaleBlock);
  const u32 index_step = teams / k_blocks;
  const u32 block_step = teams % k_blocks;
  u32 index = team / k_blocks;
  u32 block = team % k_blocks;

  const auto load_next = [&] {
    const u32 row = index < count ? row_at(index) : 0;
    const u32 column = index < count ? block * kScaleBlock + threadIdx.x % kTeamLanes * kSlice : p.k;
    index += index_step;
    block += block_step;
    if (block >= k_blocks) {
      block -= k_blocks;
      ++index;
    }
    return TokenSlice(p, row, column);
  };

  // Two loads are in flight. As a loop over an array, SwiGLU's is not unrolled and goes through the stack.
  while (ballot(index < count) != 0) {
    const TokenSlice first = load_next();
    const TokenSlice second = load_next();
    first.store(p);
    second.store(p);
  }
}

// A block reads a round of expert ids in one trip to memory, and lists the live rows for all of its teams.
__forceinline__ void quantize_live_rows(const TokenParams& p) {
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
    quantize_rows(p, live.count, threadIdx.x / kTeamLanes, kTeams,
                  [&](u32 index) { return live.rows[index]; });
    __syncthreads();
  }
}

INGOT_KERNEL(const __grid_constant__ TokenParams p, const LaunchState launch) {
  join_stream_order(launch);
  if (p.labels != nullptr) {
    quantize_live_rows(p);
  } else {
    quantize_rows(p, p.m, blockIdx.x * kTeams + threadIdx.x / kTeamLanes, gridDim.x * kTeams,
                  [](u32 index) { return index; });
  }
}

}  // namespace ingot::kernels::fp8_quantize
