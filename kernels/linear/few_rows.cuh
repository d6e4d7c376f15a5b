// A dense layer, eight rows at a time. The grid's x shares the weights' rows, and its y the input's. A block
// takes under half of an SM, so that under PDL it fills its stages beside the kernel before.
//
// Parameters: FP8, FP16, PACKED.
#include "kernels/gemv/packed.cuh"
#include "kernels/gemv/row_major.cuh"
#include "kernels/gemv/stream.cuh"
#include "kernels/linear/norm.cuh"
#include "kernels/linear/output.cuh"

namespace ingot::kernels::linear {

#if PACKED
using Weights = gemv::PackedWeights<FP16>;
#else
using Weights = gemv::RowMajorWeights<FP8, FP16, true>;
#endif

struct Shared {
  gemv::Tile tile;
  gemv::Unit units[gemv::kRoundUnits];
  Squares squares;
};
static_assert(INGOT_THREADS == gemv::kWarps * 32 && sizeof(Shared) <= kReservedBytes);

// Of the block's `units` fragments after its first `done`.
__forceinline__ gemv::Stream<Weights, false> stream_of(const FewRowsParams& p, u32 done, u32 units) {
  const u32 steps = p.product.matrix.steps;
  const gemv::Span span(units * steps);
  const u32 unit = gemv::quotient(span.own, steps);
  const u32 index = span.own - unit * steps;
  const u32 fragment = blockIdx.x + (done + unit) * gridDim.x;
  const gemv::Step step{.unit = unit,
                        .starts_unit = index == 0,
                        .ends_unit = index + 1 == steps,
                        .missing_rows = max(fragment * 16 + 16, p.out.n) - p.out.n,
                        .index = index};
  return {&p.product, span.count, step, fragment};
}

INGOT_KERNEL_TWO_TO_AN_SM(const __grid_constant__ FewRowsParams p, const LaunchState launch) {
  Shared& shared = shared_memory<Shared>();
  const u32 own = gemv::quotient_up(p.product.matrix.fragments - blockIdx.x, gridDim.x);
  gemv::Input input = p.product.input;
  if (threadIdx.x < gemv::kMostTokens)
    shared.tile.columns[threadIdx.x] = {
        threadIdx.x < input.count ? input.offset + threadIdx.x * input.pitch : 0, 1};
  if (!p.constant_weights) join_stream_order();
#pragma unroll 1
  for (u32 first_row = blockIdx.y * p.pool.tokens; first_row < p.out.m;
       first_row += gridDim.y * p.pool.tokens) {
    input.rows = p.product.input.rows + first_row * input.stride_bytes;
    if (FP8 != 0 && input.scales != nullptr)
      input.scales = p.product.input.scales + u64{first_row} * ceil_div(input.columns, 128U);
    input.count = min(p.pool.tokens, p.out.m - first_row);
#pragma unroll 1
    for (u32 done = 0; done < own; done += p.round_units) {
      const u32 units = min(p.round_units, own - done);
      auto stream = stream_of(p, done, units);
      stream.start(&p.product, p.pool, shared.units);
      if (done == 0) {
        join_stream_order(launch);
        if (p.norm.gamma == nullptr) {
          gemv::stage_input<FP8>(input, false, 0);
        } else {
          normalise<FP16>(input, p.norm, first_row, blockIdx.x + 1 == gridDim.x, shared.squares, launch,
                          [&](u32 row, u32 column, const gemv::Slice& values) {
                            gemv::Piece<FP8>(input, row, column / 16, values).store(input, false);
                          });
        }
        __syncthreads();
      }
      stream.multiply(&p.product, p.pool, &shared.tile, false, 0);
      __syncthreads();
      gemv::for_each_sum(shared.units, units, input.count, [&](const gemv::Unit& unit, u32 token, u32 row) {
        const float2 sum = unit.sums(p.pool, token, row);
        const u32 column = Weights::column_of(false, unit.fragment, row);
        store_pair<FP16>(p.out, first_row + token, column,
                         gemv::plus_times(biases_at<FP16>(p.out, column), sum, 1));
      });
      __syncthreads();
    }
  }
}

}  // namespace ingot::kernels::linear
