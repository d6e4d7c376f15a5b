// Normalises or quantises each row once, where too many blocks of the product would each have to.
//
// Parameters: FP16.
#include "kernels/linear/norm.cuh"

namespace ingot::kernels::linear {

static_assert(INGOT_THREADS == gemv::kWarps * 32);

INGOT_KERNEL(const __grid_constant__ PrologueParams p, const LaunchState launch) {
  // Until its own wait, which outlasts this one, the product reads only its weights.
  if (p.constant_weights) release_next_kernel();
  join_stream_order(launch);
  if (p.indptr != nullptr && blockIdx.x == 0 && threadIdx.x < 2)
    p.indptr[threadIdx.x] = static_cast<i32>(threadIdx.x * p.m);
  if (p.input.rows == nullptr) return;
  gemv::Input input = p.input;
  const auto quantize = [&](u64 row, u32 column, gemv::Slice values) {
    if (FP16 != 0 || p.codes == nullptr) return;
    gemv::quantize(values, false);
    if (column >= input.columns) return;
    *reinterpret_cast<uint4*>(p.codes + row * input.columns + column) = values.vectors[0];
    if (column % 128 == 0)
      p.scales[row * ceil_div(input.columns, 128U) + column / 128] = __uint_as_float(values.vectors[1].x);
  };
  if (p.norm.gamma != nullptr) {
#pragma unroll 1
    for (u32 first = blockIdx.x * p.input.count; first < p.m; first += gridDim.x * p.input.count) {
      input.rows = p.input.rows + first * input.stride_bytes;
      input.count = min(p.input.count, p.m - first);
      normalise<FP16>(
          input, p.norm, first, true, shared_memory<Squares>(), launch,
          [&](u32 row, u32 column, const gemv::Slice& values) { quantize(first + row, column, values); });
      __syncthreads();
    }
    return;
  }
  const u32 chunks = ceil_div(input.columns, kChunkColumns);
#pragma unroll 1
  for (u32 item = blockIdx.x * gemv::kWarps + warp_index(); item < p.m * chunks;
       item += gridDim.x * gemv::kWarps) {
    const u32 row = item / chunks;
    const u32 column = item % chunks * kChunkColumns + lane_index() * 16;
    gemv::Slice values;
    if (column < input.columns) values.load(input.rows + row * input.stride_bytes, column);
    quantize(row, column, values);
  }
}

}  // namespace ingot::kernels::linear
