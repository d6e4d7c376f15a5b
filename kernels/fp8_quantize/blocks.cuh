// Quantises weights in tiles of 128 x 128. A tile and its scale are in registers before any of it is written,
// so E4M3 can be requantised in place.
#include "kernels/fp8_quantize/slice.cuh"
#include "kernels/fp8_quantize/walk.cuh"

namespace ingot::kernels::fp8_quantize {

constexpr u32 kWarps = INGOT_THREADS / 32;
constexpr u32 kRowsAtOnce = INGOT_THREADS / kTeamLanes;
constexpr u32 kSlicesPerThread = kScaleBlock / kRowsAtOnce;

struct WarpMaxima {
  float of[kWarps];
};

__forceinline__ float largest_in_block(float largest) {
  WarpMaxima& maxima = shared_memory<WarpMaxima>();
  largest = largest_of_lanes<32>(largest);
  __syncthreads();
  if (lane_index() == 0) maxima.of[threadIdx.x / 32] = largest;
  __syncthreads();
  return largest_of_lanes<kWarps>(maxima.of[threadIdx.x % kWarps]);
}

template <Input kInput>
__forceinline__ void quantize_tiles(const BlockParams& p, Walk<2> walk) {
  for (u64 tile = blockIdx.x; walk.at[2] < p.groups; tile += gridDim.x, walk.advance()) {
    const u32 row = walk.at[1] * kScaleBlock + threadIdx.x / kTeamLanes;
    const u32 column = walk.at[0] * kScaleBlock + threadIdx.x % kTeamLanes * kSlice;
    const u64 first = (u64{walk.at[2]} * p.n + row) * p.k + column;
    const auto inside = [&](u32 i) { return column < p.k && row + i * kRowsAtOnce < p.n; };
    const auto element = [&](u32 i) { return first + u64{i} * kRowsAtOnce * p.k; };

    Slice<kInput> slices[kSlicesPerThread];
#pragma unroll
    for (u32 i = 0; i < kSlicesPerThread; ++i) {
      if (inside(i)) slices[i].load(p.x, element(i));
    }
    const float old_scale = kInput == Input::kE4M3 ? p.x_scales[tile] : 1;

    Values values[kSlicesPerThread];
    float largest = 0;
#pragma unroll
    for (u32 i = 0; i < kSlicesPerThread; ++i) {
      values[i] = slices[i].widen();
      if constexpr (kInput == Input::kE4M3) {
#pragma unroll
        for (float& value : values[i].each) value *= old_scale;
      }
      largest = values[i].largest(largest);
    }

    const GroupScale scale(largest_in_block(largest), p.power_of_two, p.floor);
#pragma unroll
    for (u32 i = 0; i < kSlicesPerThread; ++i) {
      if (inside(i)) values[i].quantize_to(p.q + element(i), scale);
    }
    if (threadIdx.x == 0) p.scales[tile] = scale.scale;
  }
}

INGOT_KERNEL(const __grid_constant__ BlockParams p, const LaunchState launch) {
  const Walk<2> walk({ceil_div(p.k, kScaleBlock), ceil_div(p.n, kScaleBlock)}, blockIdx.x, gridDim.x);
  join_stream_order(launch);
  switch (p.input) {
    case Input::kBf16: return quantize_tiles<Input::kBf16>(p, walk);
    case Input::kFp16: return quantize_tiles<Input::kFp16>(p, walk);
    case Input::kFp32: return quantize_tiles<Input::kFp32>(p, walk);
    case Input::kE4M3: return quantize_tiles<Input::kE4M3>(p, walk);
  }
}

}  // namespace ingot::kernels::fp8_quantize
