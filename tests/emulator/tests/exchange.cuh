// Two warps exchange their words through shared memory.
#pragma once

#include "kernels/common/entry.cuh"
#include "kernels/common/mbarrier.cuh"
#include "tests/emulator/tests/params.h"

namespace ingot::kernels::emulator_test {

struct Exchange {
  Mbarrier written;
  u32 words[INGOT_THREADS];
};

INGOT_KERNEL(const ExchangeParams p) {
  Exchange& shared = shared_memory<Exchange>();
  u32* const own = p.words + blockIdx.x * INGOT_THREADS + threadIdx.x;
  if (threadIdx.x == 0) shared.written.init(INGOT_THREADS);
  __syncthreads();
  shared.words[threadIdx.x] = *own;
  shared.written.arrive();
  shared.written.wait(0);
  *own = shared.words[threadIdx.x ^ 32];
}

}  // namespace ingot::kernels::emulator_test
