// out = x / sqrt(mean(x^2) + eps) * weight, for each row. Ingot declares Arguments from the manifest.
#include "kernels/common/entry.cuh"

constexpr unsigned kThreadsPerRow = INGOT_THREADS / ROWS_PER_BLOCK;
constexpr unsigned kWarpsPerRow = kThreadsPerRow / 32;

INGOT_KERNEL(const Arguments args) {
  __shared__ float warp_sums[ROWS_PER_BLOCK][kWarpsPerRow];
  const unsigned slot = threadIdx.x / kThreadsPerRow;
  const unsigned first = threadIdx.x % kThreadsPerRow;
  const long long row = static_cast<long long>(blockIdx.x) * ROWS_PER_BLOCK + slot;
  const long long width = row < args.rows ? args.width : 0;
  const float* x = args.x + row * width;

  float sum = 0;
  for (long long i = first; i < width; i += kThreadsPerRow) sum += x[i] * x[i];
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0U, sum, step);
  if (first % 32 == 0) warp_sums[slot][first / 32] = sum;
  __syncthreads();

  float total = 0;
  for (const float part : warp_sums[slot]) total += part;
  const float scale = rsqrtf(total / static_cast<float>(args.width) + args.eps);
  for (long long i = first; i < width; i += kThreadsPerRow)
    args.out[row * width + i] = x[i] * scale * args.weight[i];
}
